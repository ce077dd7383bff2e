# @package _global_
# Is the parallel decoder faster, and is it worse?
defaults: [/experiment/study/base, _self_]

hydra:
  sweeper:
    params:
      model.decoder: stepwise,parallel
