# A warm-up, then a straight line down to zero.
name: linear
warmup: 0.05
