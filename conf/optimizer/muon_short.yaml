# Muon for a small model and a few hundred steps.
defaults: [muon, _self_]

lr: 0.01
