# Samples each trial independently.
name: random
seed: null
