# Random tokens, to be reversed.
defaults: [/reverse_keys@_here_, _self_]

vocabulary_size: 32
pairs: 30000
held_out: 500
batch_size: 64
