# AdamW at a rate that suits a narrow forecaster.
name: adamw
lr: 0.003
weight_decay: 0.01
