# Random sources with random targets: nothing to learn, but the shapes of real work.
defaults: [/random_tokens_keys@_here_, _self_]

vocabulary_size: 10000
shortest: 30
longest: 30
pairs: 320
held_out: 8
batch_size: 32
