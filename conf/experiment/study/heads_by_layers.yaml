# @package _global_
# Do four heads beat one, and do more layers help?
defaults: [/experiment/study/base, _self_]

hydra:
  sweeper:
    params:
      model.heads: 1,2,4,8
      model.layers: 1,2,4
