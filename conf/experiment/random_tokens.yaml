# @package _global_
# The textbook recipe at the paper's base size, for a few steps.
defaults:
  - override /model: textbook
  - override /data: random_tokens
  - override /optimizer: textbook
  - override /scheduler: constant

trainer:
  max_steps: 5
  log_every_n_steps: 1
