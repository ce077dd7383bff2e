# @package _global_
# The textbook recipe for a noisy sine wave.
defaults:
  - override /model: sine_classic
  - override /data: sine_classic
  - override /optimizer: adam
  - override /scheduler: step

trainer:
  max_epochs: 30
