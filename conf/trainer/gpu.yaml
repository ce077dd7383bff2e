# One GPU.
accelerator: gpu
devices: 1
