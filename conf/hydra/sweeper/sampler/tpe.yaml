# Samples near the values of the best trials, after `n_startup_trials` random ones.
name: tpe
seed: null
n_startup_trials: 10
