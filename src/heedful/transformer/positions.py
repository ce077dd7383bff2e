"""Position encodings. Attention ignores token order, so positions enter in one of three ways:

    sinusoidal, learned    a vector is added to each token's embedding
    rotary                 queries and keys are rotated
    alibi, relative        a bias is added to the attention scores

Axes: R packed rows, H heads, Q queries, K keys, D head width.
"""

import math

import torch
from torch import Tensor, nn

from heedful.transformer.config import TransformerConfig
from heedful.transformer.graphs import build_constant


def compute_angles(positions: Tensor, width: int, base: float = 10000) -> Tensor:
    """Return `position / base^(2i / width)` for each feature pair `i`: `[R, ceil(width / 2)]`."""
    even_indices = torch.arange(0, width, 2, device=positions.device)
    return positions[:, None] * base ** (-even_indices / width)


class Sinusoidal(nn.Module):
    """The paper's encoding, `[R]` to `[R, width]`: the sine and cosine of each angle."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, positions: Tensor) -> Tensor:
        angles = compute_angles(positions, self.width)
        return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, : self.width]


def apply_rotary(x: Tensor, positions: Tensor, base: float = 10000) -> Tensor:
    """Rotate each feature pair `(i, i + D / 2)` of `x`, `[R, H, D]`, by its angle.

    The product of a rotated query and a rotated key depends on their positions' difference only.
    """
    angles = compute_angles(positions, x.size(-1), base)[:, None]
    cos, sin = angles.cos(), angles.sin()
    # For the halves a and b of x, the result is (a cos - b sin, b cos + a sin).
    cos_terms, swapped = x * torch.cat([cos, cos], -1), x.roll(x.size(-1) // 2, -1)
    return cos_terms.addcmul(swapped, torch.cat([-sin, sin], -1)).to(x.dtype)


class ALiBi(nn.Module):
    """The bias `-slope * |offset|`, with a fixed slope for each head (Press et al., 2022)."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        # For n heads, a power of two, the slopes are 2^(-8i / n). Further heads take the
        # slopes that lie between those.
        n = 1 << (heads.bit_length() - 1)
        steps = [*range(1, n + 1), *(i + 0.5 for i in range(heads - n))]
        self.slopes = [2 ** (-8 * step / n) for step in steps]

    def forward(self, offsets: Tensor) -> Tensor:
        """Map `key position - query position`, `[Q, K]`, to `[H, Q, K]`."""
        distances = offsets.abs().float()
        return -build_constant(self.slopes, distances)[:, None, None] * distances


class RelativeBias(nn.Module):
    """T5's bias: a learned value for each head and each bucket of offsets (Raffel et al., 2020).

    Without `causal`, half of the buckets are for later keys. In each direction, half of the
    buckets hold one distance each, and the rest are log-spaced up to `relative_max_distance`.
    """

    def __init__(self, config: TransformerConfig, causal: bool) -> None:
        super().__init__()
        self.causal, self.max_distance = causal, config.relative_max_distance
        self.embedding = nn.Embedding(config.relative_buckets, config.heads)

    def forward(self, offsets: Tensor) -> Tensor:
        """Map `key position - query position`, `[Q, K]`, to `[H, Q, K]`."""
        bucket_count = self.embedding.num_embeddings // (1 if self.causal else 2)
        exact_count = bucket_count // 2
        distances = (-offsets).clamp(min=0) if self.causal else offsets.abs()
        log_ratios = (distances.clamp(min=exact_count) / exact_count).log()
        fractions = log_ratios / math.log(self.max_distance / exact_count)
        log_buckets = exact_count + (fractions * (bucket_count - exact_count)).long()
        buckets = distances.where(distances < exact_count, log_buckets.clamp(max=bucket_count - 1))
        if not self.causal:
            buckets = buckets + bucket_count * (offsets > 0)
        return self.embedding(buckets).permute(2, 0, 1)
