# @package _global_
# Your own table. The window and the length of training follow the data.
defaults:
  - override /model: forecaster
  - override /data: table
  - override /optimizer: table
  - override /scheduler: linear
