"""Dropout that slices its masks from a precomputed pool, since a CPU samples slowly."""

from functools import lru_cache

import torch
from torch import Tensor, nn

from heedful.transformer.kernels.dispatch import is_tracing

_MAX_SLICE_LENGTH = 1 << 21


@lru_cache(maxsize=8)
def _get_dropout_mask_pool(p: float, dtype: torch.dtype) -> Tensor:
    with torch.inference_mode(False):
        uniform = torch.rand(2 * _MAX_SLICE_LENGTH, generator=torch.Generator().manual_seed(0))
        return uniform.ge_(p).div_(1 - p).to(dtype)


def sample_dropout_mask(x: Tensor, p: float) -> Tensor:
    """Return a tensor shaped like `x`: 0 with probability `p`, and otherwise `1 / (1 - p)`.

    It consists of slices of the pool, at offsets that torch's global generator samples.
    """
    pool, count = _get_dropout_mask_pool(p, x.dtype), x.numel()
    offsets = torch.randint(_MAX_SLICE_LENGTH, (count // _MAX_SLICE_LENGTH + 1,)).tolist()
    slices = [
        pool[offset : offset + min(_MAX_SLICE_LENGTH, count - index * _MAX_SLICE_LENGTH)]
        for index, offset in enumerate(offsets)
    ]
    return (torch.cat(slices) if len(slices) > 1 else slices[0]).view(x.shape)


class Dropout(nn.Dropout):
    """`nn.Dropout`, with masks from `sample_dropout_mask` on a CPU."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p):
            return input
        if input.is_cpu and self.p < 1 and not is_tracing():
            return input * sample_dropout_mask(input, self.p)
        return super().forward(input)
