# Runs a sweep's jobs in parallel on this machine.
_target_: heedful.launch.pool.WorkerPool
n_jobs: null # the most jobs at a time; null fills the cores or the GPUs
jobs_per_gpu: 1 # the jobs that share a GPU; auto allows up to 4 small ones
