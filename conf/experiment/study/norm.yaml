# @package _global_
# Does pre-norm beat post-norm, at four layers with Adam and no warm-up?
defaults: [/experiment/study/base, _self_]

hydra:
  sweeper:
    params:
      model.layers: 4
      optimizer: adam
      optimizer.lr: 0.003
      scheduler.warmup: 0
      model.norm: pre,post
