# A point forecaster for waves, where there are too many points to overfit.
defaults: [/forecaster_keys@_here_, _self_]

width: 16
heads: 2
encoder_layers: 1
positions: learned
activation: gelu
bias: true
final_norm: false
dropout: 0
head_dropout: 0
shortcut: 0
loss: mse
