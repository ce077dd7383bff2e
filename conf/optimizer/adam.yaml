# Adam, with torch's defaults.
name: adam
lr: 0.001
