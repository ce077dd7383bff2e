"""The Transformer of "Attention Is All You Need", in plain PyTorch.

Read it in this order: config, packing, positions, attention, layers, blocks, translator,
forecaster. `cache` serves decoding, and `kernels` has the optimized operations.
"""
