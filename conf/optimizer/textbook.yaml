# Adam at the rate that tutorials use for the base model.
name: adam
lr: 0.0001
