# TensorBoard's files, in the run directory.
tensorboard: true
wandb: false
