# The size of the paper's big model.
defaults: [/translator_keys@_here_, _self_]

width: 1024
heads: 16
encoder_layers: 6
decoder_layers: 6
feedforward: 4096
dropout: 0.3
