# The textbook forecaster: a token for each point, and nn.TransformerEncoder's defaults.
defaults: [/forecaster_keys@_here_, _self_]

patch: 1
normalize: false
shortcut: 0
head_dropout: 0
width: 64
heads: 4
encoder_layers: 2
feedforward: 128
dropout: 0.2
attention_dropout: ${.dropout}
activation_dropout: ${.dropout}
norm: post
positions: learned
bias: true
final_norm: false
loss: mse
