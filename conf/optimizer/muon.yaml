# Muon on the blocks' matrices, and AdamW on the rest.
name: muon
lr: 0.006
betas: [0.9, 0.98]
weight_decay: 0.05
