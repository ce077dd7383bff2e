"""Starting jobs: distributed ranks, worker processes, Slurm, and the sweeps that use them."""
