# The model of the reverse recipe, with rotary positions.
defaults: [reverse, _self_]

positions: rotary
