"""A custom block, norm and feed-forward. Use: model.block_class=my_block.ParallelBlock"""

import torch
from torch import Tensor, nn

from heedful.transformer.attention import AttentionContext, CrossAttention, SelfAttention
from heedful.transformer.config import StackKind, TransformerConfig
from heedful.transformer.layers import build_feed_forward, build_norm


class ParallelBlock(nn.Module):
    """Applies all sublayers to the same normalized input, and sums their outputs."""

    def __init__(self, config: TransformerConfig, kind: StackKind) -> None:
        super().__init__()
        self.norm = build_norm(config)
        self.self_attention = SelfAttention(config, kind)
        self.cross_attention = CrossAttention(config) if kind == "decoder" else None
        self.feed_forward = build_feed_forward(config, kind)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, context: AttentionContext) -> Tensor:
        normalized = self.norm(x)
        update = self.self_attention(normalized, context) + self.feed_forward(normalized)
        if self.cross_attention:
            update = update + self.cross_attention(normalized, context)
        return x + self.dropout(update)


class DynamicTanh(nn.Module):
    """For model.norm_class: `weight * tanh(alpha * x)`, which computes no statistics."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.tensor([0.5]))
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return self.weight * (self.alpha * x).tanh()


class SquaredReLUFeedForward(nn.Module):
    """For model.feedforward_class: `down(relu(up(x))^2)`."""

    def __init__(self, width: int, feedforward: int) -> None:
        super().__init__()
        self.up_projection = nn.Linear(width, feedforward)
        self.down_projection = nn.Linear(feedforward, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_projection(self.up_projection(x).relu().square())
