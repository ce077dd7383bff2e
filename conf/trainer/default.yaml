# One device, the best that is present.
accelerator: auto
devices: 1
