# The paper's: a warm-up, then one over the root of the step.
name: inverse_sqrt
warmup: 0.1
