"""Forecasting with an encoder-only Transformer."""
