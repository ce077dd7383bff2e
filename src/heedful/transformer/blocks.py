"""The block, and the stack of blocks that forms an encoder or a decoder, on `[rows, width]`."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from heedful.transformer.attention import AttentionContext, CrossAttention, KeyValue, SelfAttention
from heedful.transformer.cache import KVCache
from heedful.transformer.config import StackKind, TransformerConfig
from heedful.transformer.factory import build_module
from heedful.transformer.kernels import Dropout
from heedful.transformer.layers import Residual, build_feed_forward, build_norm
from heedful.transformer.packing import Layout
from heedful.transformer.positions import ALiBi, RelativeBias, Sinusoidal


class Block(nn.Module):
    """One layer: self-attention, cross-attention if in a decoder, and feed-forward."""

    def __init__(self, config: TransformerConfig, kind: StackKind) -> None:
        super().__init__()
        self.self_attention = SelfAttention(config, kind)
        self.self_attention_residual = Residual(config)
        self.cross_attention = CrossAttention(config) if kind == "decoder" else None
        self.cross_attention_residual = Residual(config) if kind == "decoder" else None
        self.feed_forward = build_feed_forward(config, kind)
        self.feed_forward_residual = Residual(config)

    def forward(self, x: Tensor, context: AttentionContext) -> Tensor:
        x = self.self_attention_residual(x, self.self_attention, context)
        if self.cross_attention_residual:
            x = self.cross_attention_residual(x, self.cross_attention, context)
        return self.feed_forward_residual(x, self.feed_forward)


def _find_cross_attention(block: nn.Module) -> CrossAttention:
    layers = [module for module in block.modules() if isinstance(module, CrossAttention)]
    if len(layers) != 1:
        raise TypeError(
            f"{type(block).__name__} has {len(layers)} CrossAttention layers, but a decoder needs 1"
        )
    return layers[0]


class TransformerStack(nn.Module):
    """Positions, `layer_count` blocks and a final norm. Models add an embedding and a head.

    With `causal`, no token attends to a later one. `max_length` limits only learned positions.
    """

    def __init__(
        self,
        config: TransformerConfig,
        layer_count: int,
        kind: StackKind = "encoder",
        *,
        causal: bool = False,
        max_length: int = 1024,
    ) -> None:
        super().__init__()
        self.causal = causal
        self.positions: nn.Module | None = None
        self.position_bias: nn.Module | None = None  # shared by all blocks
        match config.positions:
            case "sinusoidal":
                self.positions = Sinusoidal(config.width)
            case "learned":
                self.positions = nn.Embedding(max_length, config.width)
            case "alibi":
                self.position_bias = ALiBi(config.heads)
            case "relative":
                self.position_bias = RelativeBias(config, causal)
        self.dropout = Dropout(config.dropout)
        self.blocks = nn.ModuleList(
            build_module(config.block_class or Block, config, kind, layer_index=index)
            for index in range(layer_count)
        )
        self.norm = build_norm(config) if config.final_norm else nn.Identity()

    def project_key_value(self, encoded: Tensor, layout: Layout) -> list[KeyValue]:
        """Compute the source's keys and values for the cross-attention of each block."""
        layers = map(_find_cross_attention, self.blocks)
        return [layer.project_key_value(encoded, layout) for layer in layers]

    def compute_score_bias(self, layout: Layout, cache: KVCache | None) -> Tensor | None:
        """Return the position bias of self-attention, `[1, heads, queries, keys]`, if any."""
        if not self.position_bias:
            return None
        first_query = cache.position if cache else 0
        positions = torch.arange(first_query + layout.present.size(1), device=layout.present.device)
        return self.position_bias(positions - positions[first_query:, None])[None]

    def forward(
        self,
        x: Tensor,
        layout: Layout,
        key_values: Sequence[KeyValue] | None = None,
        cache: KVCache | None = None,
    ) -> Tensor:
        mask = layout.mask(causal=self.causal and not cache)  # a cache holds no later tokens
        score_bias = self.compute_score_bias(layout, cache)
        if self.positions:
            x = x + self.positions(layout.positions).to(x.dtype)
        x = self.dropout(x)
        for index, block in enumerate(self.blocks):
            source = key_values[index] if key_values else None
            x = block(x, AttentionContext(layout, mask, score_bias, source, cache))
        return self.norm(x)
