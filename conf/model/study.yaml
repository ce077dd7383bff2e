# So small that its shape matters on numerals.
defaults: [/translator_keys@_here_, _self_]

width: 32
heads: 4
encoder_layers: 2
decoder_layers: 2
feedforward: 64
dropout: 0
label_smoothing: 0
