# One process for each GPU or, with none, two on the CPU.
accelerator: auto
devices: auto
