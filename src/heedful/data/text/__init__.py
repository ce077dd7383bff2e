"""Readers for text files and parallel corpora, and the tokenizer."""
