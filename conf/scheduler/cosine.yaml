# A warm-up, then half a cosine down to zero.
name: cosine
warmup: 0.05
