# Muon for a model of width 512 and a long run.
defaults: [muon, _self_]

lr: 0.003
weight_decay: 0.1
