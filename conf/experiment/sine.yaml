# @package _global_
# A noisy sine wave, forecast almost to its noise floor in seconds.
defaults:
  - override /model: sine
  - override /data: sine
  - override /optimizer: forecaster
  - override /scheduler: linear

trainer:
  max_steps: 1500
  val_check_interval: 150
