# @package _global_
# Reverses a row of tokens: the quickest check that a model learns.
defaults:
  - override /model: reverse
  - override /data: reverse
  - override /optimizer: muon
  - override /scheduler: linear

trainer:
  max_steps: 400
  val_check_interval: 100
