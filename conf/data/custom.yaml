# Your own LightningDataModule: data._target_, and its arguments.
defaults: [/custom_data_keys@_here_, _self_]
