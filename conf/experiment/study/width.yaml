# @package _global_
# Does width help?
defaults: [/experiment/study/base, _self_]

hydra:
  sweeper:
    params:
      model.width: 16,32,64
