# Your own sentence pairs: data.file, or data.source and data.target.
defaults: [/text_keys@_here_, _self_]
