# The base size with nn.Transformer's defaults, as tutorials build it.
defaults: [base, _self_]

norm: post
positions: learned
max_length: 5000
bias: true
attention_dropout: ${.dropout}
activation_dropout: ${.dropout}
tie_embeddings: false
label_smoothing: 0
