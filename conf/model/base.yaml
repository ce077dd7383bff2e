# The size of the paper's base model.
defaults: [/translator_keys@_here_, _self_]

width: 512
heads: 8
encoder_layers: 6
decoder_layers: 6
feedforward: 2048
dropout: 0.1
