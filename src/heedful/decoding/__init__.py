"""Decoding methods for a translator: greedy search, sampling, beam search and mask-predict."""
