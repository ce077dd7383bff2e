"""The config schema and its composition by Hydra. Nothing here imports torch."""
