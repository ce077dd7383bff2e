# Muon for a long run on little data.
defaults: [muon, _self_]

lr: 0.008
weight_decay: 0.15
