"""The forecaster: an encoder over a window of one series, and a linear head for the next values.

The window is reshaped to a grid with `patch` columns. A token is a row or a column of the grid:

    a b c      patches  abc def ghi      consecutive values; with `patch=1`, single points
    d e f      phases   adg beh cfi      the same hour of each day, if `patch` is a day
    g h i

Axes: B batch, L window, H horizon, T tokens, W width, Q quantiles.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from heedful.transformer.blocks import TransformerStack
from heedful.transformer.config import TransformerConfig
from heedful.transformer.kernels import Dropout, Linear
from heedful.transformer.packing import Layout

# The median, and the bounds of the 80% and 95% intervals.
QUANTILES = (0.025, 0.1, 0.5, 0.9, 0.975)


def compute_mean_and_std(window: Tensor) -> tuple[Tensor, Tensor]:
    """Return the statistics of each row, `[B, 1]`. The deviation of a constant row is not 0."""
    mean = window.mean(1, keepdim=True)
    return mean, ((window - mean).square().mean(1, keepdim=True) + 1e-6).sqrt()


class Forecaster(nn.Module):
    """Maps `[B, L]` to `[B, H, Q]`, with the quantiles sorted outside training.

    With `normalize`, each window is standardized by its own mean and standard deviation, so one
    model fits series of any scale. A linear skip connection maps the last `shortcut` values to the
    output. `options` are the fields of `TransformerConfig`.
    """

    def __init__(
        self,
        window: int,
        horizon: int = 1,
        *,
        patch: int = 1,
        tokens: str = "patches",
        quantiles: int = 1,
        normalize: bool = True,
        shortcut: int = 0,
        head_dropout: float = 0,
        width: int = 32,
        encoder_layers: int = 1,
        **options: Any,
    ) -> None:
        super().__init__()
        if tokens not in ("patches", "phases"):
            raise ValueError(f"tokens={tokens} is not one of patches, phases")
        self.config = TransformerConfig(width=width, **options)
        self.window, self.horizon, self.patch, self.quantiles = window, horizon, patch, quantiles
        self.by_phase, self.normalize = tokens == "phases", normalize
        window_rows, horizon_rows = -(-window // patch), -(-horizon // patch)
        token_count, token_size = (patch, window_rows) if self.by_phase else (window_rows, patch)
        self.embedding = Linear(token_size, width)
        self.encoder = TransformerStack(self.config, encoder_layers, max_length=token_count)
        self.dropout = Dropout(head_dropout)
        if self.by_phase:  # one head, shared by all phases, extends each column
            self.head = Linear(width, horizon_rows * quantiles)
        else:
            self.head = Linear(token_count * width, horizon * quantiles)
        self.shortcut = Linear(min(shortcut, window), horizon, bias=False) if shortcut else None
        if normalize:  # the initial forecast is the window's mean, and positions start small
            for layer in filter(None, (self.head, self.shortcut)):
                for parameter in layer.parameters():
                    nn.init.zeros_(parameter)
            if isinstance(self.encoder.positions, nn.Embedding):
                nn.init.normal_(self.encoder.positions.weight, std=0.1)

    def forward(self, window: Tensor) -> Tensor:
        if not self.normalize:
            return self.predict_quantiles(window)
        mean, std = compute_mean_and_std(window)
        return self.predict_quantiles((window - mean) / std) * std[..., None] + mean[..., None]

    def predict_quantiles(self, window: Tensor) -> Tensor:
        """Map `[B, L]` to `[B, H, Q]`, without normalization."""
        grid = F.pad(window, (-self.window % self.patch, 0)).unflatten(1, (-1, self.patch))
        tokens = grid.mT if self.by_phase else grid  # [B, T, token_size]
        layout = Layout.full(tokens.size(0), tokens.size(1), window.device)
        encoded = self.dropout(self.encoder(self.embedding(layout.pack(tokens)), layout))
        if self.by_phase:
            forecast = layout.pad(self.head(encoded)).unflatten(2, (-1, self.quantiles))
            forecast = forecast.transpose(1, 2).flatten(1, 2)[:, : self.horizon]  # in time order
        else:
            forecast = self.head(layout.pad(encoded).flatten(1)).unflatten(1, (-1, self.quantiles))
        if self.shortcut:
            forecast = forecast + self.shortcut(window[:, -self.shortcut.in_features :])[..., None]
        return forecast.sort().values if self.quantiles > 1 and not self.training else forecast

    def get_token_labels(self) -> list[str]:
        """Name each token after its latest step: t-1 is the last before the forecast."""
        if self.by_phase:
            return [f"t-{distance}" for distance in range(self.patch, 0, -1)]
        return [f"t-{distance}" for distance in reversed(range(1, self.window + 1, self.patch))]


class ForecasterEnsemble(nn.Module):
    """Averages the outputs of `members`."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, *inputs: Any) -> Tensor:
        return torch.stack([member(*inputs) for member in self.members]).mean(0)
