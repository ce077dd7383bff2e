# Sine waves with Gaussian noise, generated.
defaults: [/sine_keys@_here_, _self_]

horizon: 1
stride: 1
batch_size: 64
standardize: false
