# @package _global_
# The ETT benchmark: seven hourly readings, 96 to 720 hours ahead.
defaults:
  - override /model: ett
  - override /data: ett
  - override /optimizer: ett
  - override /scheduler: linear

trainer:
  max_steps: 1500
