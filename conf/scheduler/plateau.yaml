# Cuts the rate by `factor` after `patience` validations without a gain.
name: plateau
patience: 2
factor: 0.5
