# Muon for a table's own forecaster, and AdamW at a low rate for a pretrained one.
name: ${heedful.if_pretrained:adamw,muon}
lr: ${heedful.if_pretrained:0.00001,0.006}
weight_decay: ${heedful.if_pretrained:0,0.05}
