# @package _global_
# English number words to Chinese numerals, in under a minute.
defaults:
  - override /model: numbers
  - override /data: numbers
  - override /optimizer: muon_short
  - override /scheduler: linear

trainer:
  max_steps: 700
  val_check_interval: 175
