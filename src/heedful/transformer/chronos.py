"""Chronos-2 (Ansari et al., 2025): an encoder that forecasts a series and its covariates together.

The target and each covariate are variates. Each variate is a sequence of tokens: its context in
patches, a register token, and its future in patches, which are empty unless the future is known.

                       context               future
    target             p  p  p  p   [REG]    .  .
    past covariate     p  p  p  p   [REG]    .  .
    future covariate   p  p  p  p   [REG]    p  p

Each block attends along the rows (time), and then along the columns (variates).

Axes: B batch, V variates, L context length, H horizon, T tokens, P patch length, Q quantiles,
R packed rows, W width.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from heedful.transformer.attention import AttentionContext, SelfAttention
from heedful.transformer.config import TransformerConfig
from heedful.transformer.kernels import Dropout, Linear
from heedful.transformer.layers import Residual, build_feed_forward, build_norm
from heedful.transformer.packing import Layout

# The fields of `TransformerConfig` that Chronos-2 fixes.
ARCHITECTURE: dict[str, Any] = {
    "bias": False,
    "positions": "rotary",
    "norm_type": "rms",
    "attention_scale": 1.0,
}


@dataclass
class TokenGrid:
    """The two ways to pack the tokens of a `[B, V, T]` grid. The rows are in `time`'s order."""

    time: AttentionContext  # B * V sequences of T tokens
    variates: AttentionContext  # B * T sequences of V tokens
    variate_order: Tensor  # x[variate_order] is packed as `variates` expects
    time_order: Tensor  # the inverse permutation

    @classmethod
    def from_mask(cls, present: Tensor) -> TokenGrid:
        """Pack the tokens where `present`, `[B, V, T]`, is True."""
        batch_size, variate_count, token_count = present.shape
        time, variates = Layout.of(present.flatten(0, 1)), Layout.of(present.mT.flatten(0, 1))
        # A patch with no observed value has no row, but the later patches keep their positions.
        positions = torch.arange(token_count, device=present.device)
        time.positions = time.pack(positions.expand(batch_size * variate_count, -1))
        row_indices = torch.arange(len(time.positions), device=present.device)

        def compute_order(source: Layout, destination: Layout) -> Tensor:
            grid = source.pad(row_indices).unflatten(0, (batch_size, -1))
            return destination.pack(grid.mT.flatten(0, 1))

        return cls(
            AttentionContext(time, time.mask()),
            AttentionContext(variates, variates.mask()),
            compute_order(time, variates),
            compute_order(variates, time),
        )


class VariateAttention(SelfAttention):
    """Self-attention among the variates' tokens at one position. Variates have no order."""

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__(replace(config, positions="none"))
        self.folded: nn.Module | None = None

    @torch.no_grad()
    def fold(self) -> None:
        """Precompute this layer for series without covariates. The weights must then not change.

        With one variate, the only attention weight is 1, so the layer is `output(value(x))`. The
        product of those two matrices replaces all four projections.
        """
        value_weight = self.query_key_value.weight[-self.key_width :]
        folded = Linear(self.config.width, self.config.width, bias=False, device="meta")
        folded.weight = nn.Parameter(self.output.weight @ value_weight)
        self.folded = folded

    def forward(self, x: Tensor, grid: TokenGrid) -> Tensor:  # type: ignore[override]
        if self.folded and grid.variates.layout.present.size(1) == 1:
            return self.folded(x)
        output = super().forward(x.index_select(0, grid.variate_order), grid.variates)
        return output.index_select(0, grid.time_order)


class ChronosBlock(nn.Module):
    """One layer: attention across time, attention across variates, and feed-forward."""

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.time_attention = SelfAttention(config)
        self.time_attention_residual = Residual(config)
        self.variate_attention = VariateAttention(config)
        self.variate_attention_residual = Residual(config)
        self.feed_forward = build_feed_forward(config)
        self.feed_forward_residual = Residual(config)

    def forward(self, x: Tensor, grid: TokenGrid, output_grid: TokenGrid | None = None) -> Tensor:
        """Transform the rows of `grid`. With `output_grid`, return only those last tokens."""
        x = self.time_attention_residual(x, self.time_attention, grid.time)
        if output_grid:  # the other two sublayers do not mix positions
            layout = output_grid.time.layout
            x = layout.pack(grid.time.layout.pad(x)[:, -layout.present.size(1) :])
            grid = output_grid
        x = self.variate_attention_residual(x, self.variate_attention, grid)
        return self.feed_forward_residual(x, self.feed_forward)


class ResidualMLP(nn.Module):
    """`down(relu(up(x))) + skip(x)`, from `input_width` features to `output_width`."""

    def __init__(self, input_width: int, output_width: int, config: TransformerConfig) -> None:
        super().__init__()
        self.up_projection = Linear(input_width, config.feedforward)
        self.down_projection = Linear(config.feedforward, output_width)
        self.skip_projection = Linear(input_width, output_width)
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.up_projection(x).relu_()
        return self.dropout(self.down_projection(hidden)) + self.skip_projection(x)


class Chronos2(nn.Module):
    """Maps scaled contexts and known futures to scaled quantiles. NaN marks an unknown value.

    Args:
        layers: The number of blocks.
        patch_length: The number of time steps in a token.
        quantile_levels: The increasing levels of the output quantiles.
        max_context_length: The longest context that the weights were trained on.
        max_horizon: The longest horizon that they were trained on, a multiple of `patch_length`.
        time_scale: The divisor of the time index, which is an input feature.
        options: Fields of `TransformerConfig`.

    `Chronos2(**network.options)` has the architecture of `network`, and `options` is JSON-able.
    """

    def __init__(
        self,
        *,
        layers: int,
        patch_length: int,
        quantile_levels: Sequence[float],
        max_context_length: int,
        max_horizon: int,
        time_scale: float,
        **options: Any,
    ) -> None:
        super().__init__()
        self.options = options | {
            "layers": layers,
            "patch_length": patch_length,
            "quantile_levels": list(quantile_levels),
            "max_context_length": max_context_length,
            "max_horizon": max_horizon,
            "time_scale": time_scale,
        }
        self.config = config = TransformerConfig(**options | ARCHITECTURE)
        self.patch_length, self.time_scale = patch_length, time_scale
        self.max_context_length, self.max_horizon = max_context_length, max_horizon
        self.quantile_levels = tuple(quantile_levels)
        self.embedding = ResidualMLP(3 * patch_length, config.width, config)
        self.register_token = nn.Parameter(torch.randn(config.width))
        self.dropout = Dropout(config.dropout)
        self.blocks = nn.ModuleList(ChronosBlock(config) for _ in range(layers))
        self.norm = build_norm(config)
        self.head = ResidualMLP(config.width, len(quantile_levels) * patch_length, config)

    def embed(self, context: Tensor, future: Tensor) -> tuple[Tensor, TokenGrid]:
        """Return the tokens `[R, W]` and their grid. Both inputs must hold whole patches."""
        context_length, horizon = context.size(2), future.size(2)
        values = torch.cat([context, future], dim=2)
        times = torch.arange(-context_length, horizon, device=values.device) / self.time_scale
        features = [times.expand_as(values), values.nan_to_num(), ~values.isnan()]
        patches = torch.cat([x.unflatten(2, (-1, self.patch_length)) for x in features], dim=3)
        register_index = context_length // self.patch_length
        before, after = patches[:, :, :register_index], patches[:, :, register_index:]
        patches = torch.cat([before, torch.zeros_like(after[:, :, :1]), after], dim=2)

        present = patches[..., -self.patch_length :].any(3)  # [B, V, T]
        present[:, :, register_index:] = True
        grid = TokenGrid.from_mask(present)
        layout = grid.time.layout
        x = self.embedding(layout.pack(patches.flatten(0, 1)).to(self.register_token.dtype))
        is_register = layout.positions[:, None] == register_index
        return torch.where(is_register, self.register_token, x), grid

    def forward(self, context: Tensor, future: Tensor) -> Tensor:
        """Map `context`, `[B, V, L]`, and `future`, `[B, V, H]`, to `[B, V, H, Q]`."""
        batch_size, variate_count, horizon = future.shape
        context = F.pad(context, (-context.size(2) % self.patch_length, 0), value=torch.nan)
        future = F.pad(future, (0, -horizon % self.patch_length), value=torch.nan)
        x, grid = self.embed(context, future)
        is_output = torch.ones_like(future[:, :, :: self.patch_length], dtype=torch.bool)
        output_grid = TokenGrid.from_mask(is_output)

        x = self.dropout(x)
        for block in self.blocks:
            x = block(x, grid, output_grid if block is self.blocks[-1] else None)
        x = output_grid.time.layout.pad(self.head(self.dropout(self.norm(x))))

        patches = x.unflatten(2, (-1, self.patch_length)).mT  # [B * V, H / P, P, Q]
        return patches.flatten(1, 2)[:, :horizon].unflatten(0, (batch_size, variate_count))

    def compute_loss(self, context: Tensor, future: Tensor, target: Tensor) -> Tensor:
        """Return the quantile loss of the first variate's forecast of `target`, `[B, H]`."""
        return compute_quantile_loss(self(context, future)[:, 0], target, self.quantile_levels)


def compute_quantile_loss(quantiles: Tensor, target: Tensor, levels: Sequence[float]) -> Tensor:
    """Return twice the pinball loss of `quantiles`, `[..., Q]`, summed over `levels`.

    It is the mean over the values of `target`, `[...]`, that are not NaN, or 0 if all are NaN.
    """
    is_observed = ~target.isnan()
    errors = target.nan_to_num()[..., None] - quantiles.float()
    losses = 2 * errors * (errors.new_tensor(levels) - (errors < 0).float())
    return (losses.sum(-1) * is_observed).sum() / is_observed.sum().clamp(min=1)
