# Small enough to learn a reversal in seconds.
defaults: [/translator_keys@_here_, _self_]

width: 64
heads: 4
encoder_layers: 2
decoder_layers: 2
feedforward: 128
dropout: 0
label_smoothing: 0
