"""Span protection: the numbers, tags, placeholders and terms of a source reach its translation.

It wraps decoding and needs no training, so it works with every model. For each sentence:

1. `detection` splits the text into spans and plain text.
2. `attempt` translates it and searches the output for each span. A span that is missing is hidden
   from the model in the next attempt: it is removed, or replaced by a proxy that the model copies.
3. `restoration` replaces the proxies, and inserts the other spans where cross-attention points.

`protection` runs these steps, and `policy` holds what the training corpus shows about copying.
"""
