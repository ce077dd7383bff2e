# @package _global_
# What the studies share: numerals, too few steps to master them, and three seeds.
defaults:
  - override /model: study
  - override /data: numbers
  - override /optimizer: muon_short
  - override /scheduler: linear

monitor: val/exact_match
data:
  pairs: 20000
  held_out: 500
trainer:
  max_steps: 300
  val_check_interval: 75
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
