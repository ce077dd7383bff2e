# Your own table: data.file, data.target and data.horizon.
defaults: [/table_keys@_here_, _self_]
