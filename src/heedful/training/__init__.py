"""The base LightningModule and DataModule, optimizers, callbacks and loggers."""
