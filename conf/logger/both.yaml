# TensorBoard and Weights & Biases.
tensorboard: true
wandb: true
