# Cuts the rate by `factor` after `every` so many epochs.
name: step
every: 10
factor: 0.5
