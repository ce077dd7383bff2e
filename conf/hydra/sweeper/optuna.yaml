# Searches the swept keys with Optuna, for the best value of `monitor`.
defaults:
  - _self_
  - sampler: tpe

_target_: heedful.launch.search.Search
n_trials: 20
n_jobs: null # the most trials at a time; null fills this machine, or is 4 on a cluster
pruner: median # or hyperband, or none
direction: null # follows from `monitor`
params: null # the search space, for a config file
