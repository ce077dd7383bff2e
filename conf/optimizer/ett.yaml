# A higher rate, for the few weights of the ETT model.
defaults: [forecaster, _self_]

lr: 0.005
