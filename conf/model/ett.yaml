# A token for each time of day, which leaves few weights to overfit at long horizons.
defaults: [sine, _self_]

tokens: phases
dropout: 0.3
shortcut: 24
loss: spectral
