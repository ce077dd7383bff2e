"""Corpora, token batches and subword dropout."""
