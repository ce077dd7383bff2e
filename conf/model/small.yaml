# A translator for a few hundred thousand pairs.
defaults: [/translator_keys@_here_, _self_]

width: 256
heads: 4
encoder_layers: 3
decoder_layers: 3
feedforward: 1024
dropout: 0.1
