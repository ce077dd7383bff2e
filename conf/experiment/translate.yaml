# @package _global_
# Your own sentence pairs. The model's size and the length of training follow the corpus.
defaults:
  - override /model: auto
  - override /data: text
  - override /optimizer: auto
  - override /scheduler: linear

monitor: val/chrf
