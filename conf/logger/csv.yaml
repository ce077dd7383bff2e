# A CSV file of metrics, in the run directory.
tensorboard: false
csv: true
