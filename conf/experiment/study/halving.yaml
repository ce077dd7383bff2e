# @package _global_
# Does halving the learning rate every so often beat keeping it?
defaults: [/experiment/study/base, _self_]

data:
  pairs: 4800 # 75 steps an epoch
hydra:
  sweeper:
    params:
      scheduler: step
      scheduler.every: 1
      scheduler.factor: 1,0.5
