# Multi30k in lower case and tokenised, as papers score it.
defaults: [multi30k, _self_]

tokenised: true
bleu_tokenizer: none
batch_tokens: 4096
vocabulary_size: 8000
