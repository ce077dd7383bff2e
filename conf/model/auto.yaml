# A translator that follows the corpus: its size, and the keys that are null here.
defaults: [/translator_keys@_here_, _self_]

positions: null
activation: null
subword_dropout: null
both_directions: null
gradient_threshold: ${heedful.if_pretrained:0.001,0}
# In fine-tuning, these follow the earlier run.
attention_dropout: null
activation_dropout: null
token_dropout: null
label_smoothing: null
consistency: null
length_penalty: null
