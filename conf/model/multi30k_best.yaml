# Deeper than tiny, and held back from overfitting over a long run.
defaults: [/translator_keys@_here_, _self_]

width: 128
heads: 4
encoder_layers: 4
decoder_layers: 4
feedforward: 256
positions: rotary
activation: gelu
dropout: 0.15
token_dropout: 0.06
subword_dropout: 0.1
both_directions: 0.4
length_penalty: 1.6
