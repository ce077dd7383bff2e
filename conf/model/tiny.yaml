# A translator that a laptop trains in minutes.
defaults: [/translator_keys@_here_, _self_]

width: 128
heads: 4
encoder_layers: 3
decoder_layers: 2
feedforward: 256
dropout: 0.05
