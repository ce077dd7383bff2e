# Small enough to learn numerals in seconds, with noisy decoder inputs.
defaults: [/translator_keys@_here_, _self_]

width: 64
heads: 4
encoder_layers: 2
decoder_layers: 2
feedforward: 128
dropout: 0
label_smoothing: 0.05
noise: {rate: 0.03, source: random, schedule: linear}
