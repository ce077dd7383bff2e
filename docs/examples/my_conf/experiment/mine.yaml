# @package _global_
# Reverses longer rows, with a model of my own.
defaults:
  - reverse
  - override /model: mine
  - _self_

data:
  longest: 20
