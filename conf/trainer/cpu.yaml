# The CPU, even beside a GPU.
accelerator: cpu
devices: 1
