# @package _global_
# English to German at the best quality, by the published protocol.
defaults:
  - override /model: multi30k_best
  - override /data: multi30k_tokenised
  - override /optimizer: muon_long
  - override /scheduler: linear

monitor: val/bleu
trainer:
  max_epochs: 48
  val_check_interval: 12.0
