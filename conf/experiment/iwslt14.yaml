# @package _global_
# German to English by the published protocol, on a GPU.
defaults:
  - override /model: iwslt14
  - override /data: iwslt14
  - override /optimizer: iwslt14
  - override /scheduler: linear

monitor: val/bleu
trainer:
  precision: bf16-mixed
  gradient_clip_val: 1
  max_epochs: 60
  check_val_every_n_epoch: 20
