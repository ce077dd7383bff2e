# A small Transformer, for a module of your own.
defaults: [/custom_model_keys@_here_, _self_]

width: 64
encoder_layers: 2
feedforward: 128
dropout: 0.1
