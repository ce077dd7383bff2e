# @package _global_
# Does dropout of 0.2 curb overfitting, on 300 pairs?
defaults: [/experiment/study/base, _self_]

monitor: val/loss
data:
  pairs: 300
trainer:
  val_check_interval: 30
hydra:
  sweeper:
    params:
      model.dropout: 0,0.2
