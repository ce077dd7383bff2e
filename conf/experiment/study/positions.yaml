# @package _global_
# Is order lost without positions?
defaults: [/experiment/study/base, _self_]

hydra:
  sweeper:
    params:
      model.positions: none,sinusoidal,learned,rotary
