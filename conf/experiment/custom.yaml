# @package _global_
# Your own LightningModule and LightningDataModule: module._target_ and data._target_.
defaults:
  - override /model: custom
  - override /data: custom
  - override /optimizer: adamw
  - override /scheduler: linear

trainer:
  max_epochs: 10
