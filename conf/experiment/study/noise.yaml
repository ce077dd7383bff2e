# @package _global_
# Do noisy decoder inputs make decoding more robust?
defaults: [/experiment/study/base, _self_]

hydra:
  sweeper:
    params:
      model.noise.rate: 0,0.1
      model.noise.source: random,predicted
      model.noise.schedule: linear
