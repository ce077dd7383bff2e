# The size that papers use for IWSLT14, regularized as in Bi-SimCut (Gao et al., 2022).
defaults: [/translator_keys@_here_, _self_]

width: 512
heads: 8
encoder_layers: 6
decoder_layers: 6
feedforward: 1024
positions: rotary
activation: gelu
dropout: 0.25
token_dropout: 0.05
consistency: 5
both_directions: 0.5
length_penalty: 1.4
