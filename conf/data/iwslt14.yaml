# German to English talks, in lower case and tokenised, as papers score them. Downloaded once.
defaults: [/iwslt14_keys@_here_, _self_]

vocabulary_size: 10240
batch_tokens: 16384
bleu_tokenizer: none
protect_spans: false
