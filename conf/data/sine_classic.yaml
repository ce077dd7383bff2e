# The textbook's wave: 50 points to the next.
defaults: [sine, _self_]

points: 2000
window: 50
batch_size: 32
