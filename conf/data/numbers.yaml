# English number words to Chinese numerals, generated.
defaults: [/numbers_keys@_here_, _self_]

pairs: 44800
batch_size: 64
