# Muon, with a learning rate and a weight decay that follow the run's size.
# A published model is fine-tuned with AdamW.
defaults: [muon, _self_]

name: ${heedful.if_pretrained:adamw,muon}
lr: ${heedful.if_pretrained:0.0005,null}
weight_decay: null
