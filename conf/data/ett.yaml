# The ETT benchmark by its published protocol, downloaded once.
defaults: [/ett_keys@_here_, _self_]

horizon: 96
window: 432
stride: 1
batch_size: 128
