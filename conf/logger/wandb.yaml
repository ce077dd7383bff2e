# Weights & Biases; offline unless you are logged in.
tensorboard: false
wandb: true
