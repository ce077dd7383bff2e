# A forecaster with quantiles and covariates, for any table. Its size and patches follow the data.
defaults: [/forecaster_keys@_here_, _self_]

tokens: masked
heads: 2
positions: learned
activation: gelu
bias: true
loss_scale: seasonal_change
blend: true
blend_methods: [smoothing, regression]
blend_shrinkage: 2
refit: continue
refit_blend: true
