# @package _global_
# English to German with the non-autoregressive decoder.
defaults:
  - override /model: parallel
  - override /data: multi30k
  - override /optimizer: muon
  - override /scheduler: linear

monitor: val/bleu
trainer:
  max_epochs: 12
  val_check_interval: 2.0
