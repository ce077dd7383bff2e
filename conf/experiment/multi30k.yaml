# @package _global_
# English to German, in minutes.
defaults:
  - override /model: tiny
  - override /data: multi30k
  - override /optimizer: muon
  - override /scheduler: linear

monitor: val/bleu
trainer:
  max_epochs: 5
