"""Published T5 and Marian models, converted to `Translator` and `Tokenizer`."""
