"""Multi-head attention.

Axes: R packed rows, W width, B batch, H heads, G key-value heads, Q queries, K keys, D head width.
With G < H (grouped-query attention), H / G consecutive query heads share one key-value head.
"""

import inspect
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from heedful.transformer.cache import KVCache
from heedful.transformer.config import StackKind, TransformerConfig
from heedful.transformer.factory import build_module
from heedful.transformer.kernels import IndexedAttention, Linear, attend, supports_sparse_kernel
from heedful.transformer.packing import Layout
from heedful.transformer.positions import apply_rotary


class KeyValue(NamedTuple):
    """The source's keys and values for one cross-attention layer."""

    key: Tensor  # [B, G, K, D]
    value: Tensor  # [B, G, K, D]
    mask: Tensor  # [B, 1, 1, K]


class AttentionContext(NamedTuple):
    """What a block passes to its attention layers, besides the tokens."""

    layout: Layout
    mask: Tensor  # [B, 1, Q or 1, K], for self-attention
    score_bias: Tensor | None = None  # [1, H, Q, K], for self-attention
    source: KeyValue | None = None  # in a decoder
    cache: KVCache | None = None  # in incremental decoding


class DotProduct(nn.Module):
    """Scaled dot-product attention. `config.attention` replaces it.

    weights = softmax(query @ key.T / sqrt(D) + score_bias, over the keys where mask is True)
    output = weights @ value
    """

    def __init__(self, dropout: float = 0) -> None:
        super().__init__()
        self.dropout = dropout

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor,
        score_bias: Tensor | None = None,
    ) -> Tensor:
        return attend(query, key, value, mask, self.dropout if self.training else 0, score_bias)


class HeadNorm(nn.RMSNorm):
    """QK-norm: an RMSNorm of each head in `[R, heads * D]`, with one gain for all heads."""

    def forward(self, x: Tensor) -> Tensor:
        heads = x.unflatten(1, (-1, *self.normalized_shape)).to(self.weight.dtype)
        return super().forward(heads).flatten(1).to(x.dtype)


class MultiHeadAttention(nn.Module):
    """The base of self- and cross-attention: attends in each head, then projects the heads."""

    def __init__(self, config: TransformerConfig, kind: str) -> None:
        super().__init__()
        self.config, self.kind = config, kind
        self.heads, self.kv_heads = config.heads, config.resolved_kv_heads
        self.head_width = config.resolved_head_width
        self.query_width = self.heads * self.head_width
        self.key_width = self.kv_heads * self.head_width
        self.attention = build_module(
            config.attention or DotProduct,
            heads=self.heads,
            head_width=self.head_width,
            dropout=config.attention_dropout,
            kind=kind,
            config=config,
        )
        self.forward_parameters = tuple(inspect.signature(self.attention.forward).parameters)
        self.output = Linear(self.query_width, config.width, config.bias)
        if config.qk_norm:
            self.query_norm = HeadNorm(self.head_width, config.norm_eps)
            self.key_norm = HeadNorm(self.head_width, config.norm_eps)

    def split_heads(self, padded: Tensor, *head_counts: int) -> list[Tensor]:
        """Split `[B, K, sum(head_counts) * D]` into a `[B, count, K, D]` for each count."""
        parts = padded.unflatten(-1, (-1, self.head_width)).split_with_sizes(head_counts, dim=2)
        return [part.transpose(1, 2) for part in parts]

    def merge_heads(self, heads: Tensor, layout: Layout) -> Tensor:
        """Concatenate the heads `[B, H, Q, D]`, and project them to `[R, W]`."""
        return self.output(layout.pack(heads.transpose(1, 2).flatten(2)))

    def scale_query(self, query: Tensor) -> Tensor:
        """Apply `config.attention_scale`, and cancel the `1 / sqrt(D)` of `DotProduct`."""
        scale = self.config.attention_scale
        return query if scale is None else query * (scale * math.sqrt(self.head_width))

    def attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor,
        score_bias: Tensor | None = None,
        first_position: int = 0,
    ) -> Tensor:
        """Call `self.attention` for queries that start at `first_position`: `[B, H, Q, D]`."""
        if key.size(1) < self.heads:
            key, value = (x.repeat_interleave(self.heads // self.kv_heads, 1) for x in (key, value))
        keywords = {} if score_bias is None else {"score_bias": score_bias}
        if "query_positions" in self.forward_parameters:
            indices = torch.arange(query.size(2), device=query.device)
            keywords["query_positions"] = first_position + indices
        if "key_positions" in self.forward_parameters:
            keywords["key_positions"] = torch.arange(key.size(2), device=key.device)
        return self.attention(self.scale_query(query), key, value, mask, **keywords)

    def attend_cached(
        self,
        query: Tensor,
        key_table: Tensor,
        value_table: Tensor,
        index: IndexedAttention,
        position: int,
        score_bias: Tensor | None = None,
    ) -> Tensor:
        """Attend from each hypothesis's newest token, at `position`: `[R, H * D]` to `[R, W]`."""
        is_built_in = type(self.attention) is DotProduct
        if is_built_in and supports_sparse_kernel(query, key_table) and not self.training:
            heads = index.attend(self.scale_query(query), key_table, value_table, score_bias)
            return self.output(heads)
        query = query.view(-1, self.heads, 1, self.head_width)
        key, value = index.gather(key_table), index.gather(value_table)
        if is_built_in or "query_positions" in self.forward_parameters:
            heads = self.attend(query, key, value, index.mask, score_bias, position)
        else:  # it may take a query's index as its position, so repeat the query up to that index
            queries = query.repeat(1, 1, position + 1, 1)
            heads = self.attend(queries, key, value, index.mask, score_bias)[:, :, -1]
        return self.output(heads.flatten(1))


class SelfAttention(MultiHeadAttention):
    """Attention in which the queries, keys and values come from the same sequence."""

    def __init__(self, config: TransformerConfig, kind: StackKind = "encoder") -> None:
        super().__init__(config, kind)
        if (
            config.positions in ("alibi", "relative")
            and "score_bias" not in self.forward_parameters
        ):
            raise TypeError(
                f"positions={config.positions} requires {type(self.attention).__name__}.forward "
                "to take score_bias=None, and to add it to the scores"
            )
        self.widths = [self.query_width, self.key_width, self.key_width]
        self.query_key_value = Linear(config.width, sum(self.widths), config.bias)

    def project(self, x: Tensor, positions: Tensor) -> Tensor:
        """Return each row's queries, keys and values, concatenated: `[R, (H + 2 * G) * D]`."""
        projected = self.query_key_value(x)
        if self.config.qk_norm:
            query, key, value = projected.split(self.widths, dim=1)
            projected = torch.cat([self.query_norm(query), self.key_norm(key), value], dim=1)
        if self.config.positions == "rotary":
            query_key, value = projected.split([sum(self.widths[:2]), self.key_width], dim=1)
            heads = query_key.unflatten(1, (-1, self.head_width))
            rotated = apply_rotary(heads, positions, self.config.rotary_base)
            projected = torch.cat([rotated.flatten(1), value], dim=1)
        return projected

    def forward(self, x: Tensor, context: AttentionContext) -> Tensor:
        layout, mask, score_bias, _, cache = context
        projected = self.project(x, layout.positions)
        if cache:
            query, key_value = projected[:, : self.query_width], projected[:, self.query_width :]
            key, value = cache.update(key_value)
            return self.attend_cached(
                query, key, value, cache.self_index, cache.position, score_bias
            )
        head_counts = self.heads, self.kv_heads, self.kv_heads
        query, key, value = self.split_heads(layout.pad(projected), *head_counts)
        return self.merge_heads(self.attend(query, key, value, mask, score_bias), layout)


class CrossAttention(MultiHeadAttention):
    """Attention in which the queries come from the target, the keys and values from the source."""

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__(config, "cross")
        self.query = Linear(config.width, self.query_width, config.bias)
        self.key_value = Linear(config.width, 2 * self.key_width, config.bias)

    def project_key_value(self, encoded: Tensor, layout: Layout) -> KeyValue:
        """Compute the source's keys and values, which every decoding step reuses."""
        projected = self.key_value(encoded)
        if self.config.qk_norm:
            key, value = projected.chunk(2, dim=1)
            projected = torch.cat([self.key_norm(key), value], dim=1)
        key, value = self.split_heads(layout.pad(projected), self.kv_heads, self.kv_heads)
        return KeyValue(key.contiguous(), value.contiguous(), layout.build_cross_mask())

    def forward(self, x: Tensor, context: AttentionContext) -> Tensor:
        layout, _, _, source, cache = context
        assert source is not None, "cross-attention requires context.source"
        key, value, mask = source
        query = self.query_norm(self.query(x)) if self.config.qk_norm else self.query(x)
        if cache:
            return self.attend_cached(query, key, value, cache.cross_index, cache.position)
        padded = layout.pad(query)
        if padded.size(0) != key.size(0):  # mask-predict has several targets for each source
            if type(self.attention) is DotProduct:  # concatenate them, to avoid copying the keys
                padded = padded.reshape(key.size(0), -1, self.query_width)
            else:
                key, value, mask = (t.repeat_interleave(len(padded) // len(t), 0) for t in source)
        (query,) = self.split_heads(padded, self.heads)
        return self.merge_heads(self.attend(query, key, value, mask), layout)


@contextmanager
def record_attention(network: nn.Module) -> Iterator[dict[str, Tensor]]:
    """Yield a dict that collects the weights `[B, H, Q, K]` of each attention layer that runs.

    A key is the layer's module name followed by `:self` or `:cross`.
    """
    weights: dict[str, Tensor] = {}
    names = {
        module.attention: f"{name}:{'cross' if module.kind == 'cross' else 'self'}"
        for name, module in network.named_modules()
        if isinstance(module, MultiHeadAttention)
    }

    def record_weights(attention: nn.Module, inputs: Any, keywords: Any, _: Tensor) -> None:
        # With an identity matrix as its values, attention returns its weights.
        query, key, _, mask = inputs
        identity = torch.eye(key.size(2)).to(key).expand(*key.shape[:2], -1, -1)
        output = attention.forward(query, key, identity, mask, **keywords)
        weights[names[attention]] = output.detach()

    with ExitStack() as hooks:
        for attention in names:
            hooks.enter_context(attention.register_forward_hook(record_weights, with_kwargs=True))
        yield weights
