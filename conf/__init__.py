"""The Hydra configs."""
