# Adam with decoupled weight decay.
name: adamw
lr: 0.002
betas: [0.9, 0.98]
weight_decay: 0.05
