# English to German image captions, downloaded once.
defaults: [/multi30k_keys@_here_, _self_]

vocabulary_size: 8000
batch_tokens: 2048
