"""Run directories and model directories, with their formats and migrations."""
