# A translator that fills all places at once, taught by a stepwise one.
defaults: [/translator_keys@_here_, _self_]

width: 128
heads: 4
encoder_layers: 3
decoder_layers: 3
feedforward: 256
dropout: 0.1
decoder: parallel
distill_from: auto
