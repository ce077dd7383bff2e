"""A forecaster whose tokens cover both the window and the horizon, and carry covariates.

    values      abc def ghi | ___ ___      the horizon's values are masked
    features    ... ... ... | ... ...      covariates and calendar features are not

A patch is a whole number of seasons, so each position in a patch is one phase of the season. Each
token of the horizon predicts its patch as a weighted sum of the window's patches, plus offsets.

Axes: B batch, L window, H horizon, P patch, K patches in the window, F patches in the horizon,
Q quantiles.
"""

from statistics import NormalDist
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from heedful.transformer.blocks import TransformerStack
from heedful.transformer.config import TransformerConfig
from heedful.transformer.forecaster import QUANTILES, compute_mean_and_std
from heedful.transformer.graphs import build_constant
from heedful.transformer.kernels import Dropout, Linear
from heedful.transformer.packing import Layout

# The mean of a moderately skewed distribution is about this weighted sum of its `QUANTILES`.
MEAN_WEIGHTS = (0.055, 0.195, 0.5, 0.195, 0.055)
FEATURE_WIDTH = 16  # the hidden width of `FeatureEncoder`
TOKEN_FEATURES = 2  # the outputs of `FeatureEncoder` that go into the tokens, for each step
LINEAR_RANGE = 0.3  # as a share of the window's level; above it, values are read in logarithms
MAX_LEVEL = 30  # in standard deviations; a higher level only costs floating-point precision
MAX_GROWTH = 4  # how far a forecast may leave the window's range, in logarithms
# With Adam, a factor on a layer's output acts as a factor on its learning rate.
CATEGORY_FACTOR, MIXING_FACTOR, MEAN_FACTOR = 3, 0.3, 0.1


class Features(NamedTuple):
    """What is known about each window besides its values."""

    numbers: Tensor  # [B, L + H, numeric_count]
    categories: Tensor  # [B, L + H, columns]: indices from 1, and 0 for none
    zero: Tensor  # [B, 1]: the standardized value of 0


def compress(standardized: Tensor) -> Tensor:
    """Shrink the values that lie beyond about two standard deviations, such as spikes."""
    return 2 * (standardized / 2).asinh()


def decompress(compressed: Tensor) -> Tensor:
    """Invert `compress`."""
    return 2 * (compressed / 2).clamp(-5, 5).sinh()


class FeatureEncoder(nn.Module):
    """An MLP from each step's features to its two effects and its `TOKEN_FEATURES`."""

    def __init__(self, numeric_count: int, category_count: int) -> None:
        super().__init__()
        std = (3 * numeric_count + 1) ** -0.5
        weight = std * torch.randn(numeric_count, FEATURE_WIDTH)
        self.weight = nn.Parameter(weight) if numeric_count else None
        self.bias = nn.Parameter(torch.full((FEATURE_WIDTH,), 0.3))
        # A category that never occurs in training stays at zero, and so has no effect.
        embedding = torch.zeros(category_count, FEATURE_WIDTH)
        self.embedding = nn.Parameter(embedding) if category_count else None
        self.output = nn.Parameter(0.14 * torch.randn(2 + TOKEN_FEATURES, FEATURE_WIDTH))
        self.output.detach()[:2].mul_(0.3)

    def forward(self, features: Features) -> Tensor:
        """Return `[B, L + H, 2 + TOKEN_FEATURES]`."""
        numbers = features.numbers.flatten(0, 1).to(self.bias.dtype)
        if self.weight is None:
            hidden = self.bias.repeat(len(numbers), 1)
        else:
            hidden = torch.addmm(self.bias, numbers, self.weight)
        if self.embedding is not None:
            table = CATEGORY_FACTOR * F.pad(self.embedding, (0, 0, 1, 0))
            # On a CPU, this loop has a much faster backward pass than `embedding_bag`.
            for indices in features.categories.flatten(0, 1).T.contiguous().long():
                hidden += table.index_select(0, indices)
        outputs = (self.output @ hidden.relu_().T).T
        return outputs.to(self.bias.dtype).unflatten(0, features.numbers.shape[:2])


class MaskedForecaster(nn.Module):
    """Maps `[B, L]` and its `Features` to `[B, H, Q + 1]`: the quantiles, then the expected value.

    With `quantiles=1`, the output is one point forecast. The first `covariate_count` of the
    `numeric_count` features also go directly into the tokens. A linear skip connection maps the
    last `shortcut` values to the output. `options` are the fields of `TransformerConfig`.
    """

    def __init__(
        self,
        window: int,
        horizon: int = 1,
        *,
        season: int = 1,
        patch: int = 1,
        quantiles: int = len(QUANTILES),
        shortcut: int = 0,
        head_dropout: float = 0,
        covariate_count: int = 0,
        numeric_count: int = 0,
        category_count: int = 0,
        width: int = 32,
        encoder_layers: int = 1,
        **options: Any,
    ) -> None:
        super().__init__()
        self.config = TransformerConfig(width=width, **options)
        self.window, self.horizon, self.patch, self.quantiles = window, horizon, patch, quantiles
        self.season = season if patch % season == 0 else 1
        self.covariate_count = covariate_count
        self.past_count, self.future_count = -(-window // patch), -(-horizon // patch)
        has_features = numeric_count or category_count
        self.features = FeatureEncoder(numeric_count, category_count) if has_features else None
        channel_count = 2 + (covariate_count + TOKEN_FEATURES if has_features else 0)
        self.embedding = Linear(channel_count * patch + 3, width)
        token_count = self.past_count + self.future_count
        self.encoder = TransformerStack(self.config, encoder_layers, max_length=token_count)
        self.dropout = Dropout(head_dropout)
        self.head = Linear(width, patch * quantiles)
        self.mixing_head = Linear(width, self.past_count + 3)
        self.mean_head = Linear(width, quantiles) if quantiles > 1 else None
        self.shortcut = Linear(min(shortcut, window), horizon, bias=False) if shortcut else None

        # The initial forecast is a mean of the past seasons, with normal quantiles around it.
        for layer in filter(None, (self.head, self.mixing_head, self.mean_head, self.shortcut)):
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)
        if quantiles > 1:
            scores = [NormalDist().inv_cdf(level) for level in QUANTILES]
            self.head.bias.detach().copy_(torch.tensor(scores * patch))
        if isinstance(self.encoder.positions, nn.Embedding):
            nn.init.normal_(self.encoder.positions.weight, std=0.3)

    def forward(self, window: Tensor, features: Features | None = None) -> Tensor:
        mean, std = compute_mean_and_std(window)
        zero = torch.zeros_like(mean) if features is None else features.zero.to(mean.dtype)
        zero = zero.clamp(mean - MAX_LEVEL * std, mean + MAX_LEVEL * std)
        # asinh(x) is about log(2x) for a large x, so growth and multiplicative effects become
        # additive. The more negative a window is, the wider is its linear range.
        values = window - zero
        level, depth = values.abs().mean(1, keepdim=True), (-values.amin(1, keepdim=True)).relu()
        linear_range = LINEAR_RANGE * level + 2 * depth + 1e-3
        values = torch.asinh(values / linear_range)
        limit = values.abs().amax(1, keepdim=True)[..., None] + MAX_GROWTH

        # Remove the effect of each step's features from the window, and add it to the forecast.
        step_inputs, future_effects = None, values.new_zeros(1, 1)
        if self.features and features is not None:
            encoded, spread = self.features(features), compute_mean_and_std(values)[1]
            effects = (spread * encoded[..., 0] + (4 * spread).clamp(max=1) * encoded[..., 1]) / 2
            values, future_effects = values - effects[:, : self.window], effects[:, self.window :]
            covariates = features.numbers[..., : self.covariate_count]
            step_inputs = torch.cat([covariates, encoded[..., 2:]], dim=2)
        outputs, hidden = self.predict_quantiles(values, step_inputs)
        outputs = (outputs + future_effects[..., None]).clamp(-limit, limit)
        outputs = outputs.sinh() * linear_range[..., None] + zero[..., None]
        if not self.mean_head:
            return outputs
        outputs = outputs if self.training else outputs.sort().values
        return torch.cat([outputs, self.predict_mean(outputs.detach(), hidden.detach())], dim=2)

    def predict_quantiles(
        self, values: Tensor, step_inputs: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Map `[B, L]` to `[B, H, Q]`. Also return the horizon's tokens, `[B * F, width]`."""
        batch_size, padding = len(values), -self.window % self.patch
        mean, std = compute_mean_and_std(values)
        values = compress((values - mean) / std)
        # A distant zero says little about the forecast, but lets the network identify a series.
        zero = compress((-mean / std).clamp(-4, 4))[..., None]
        seasons = values[:, self.window % self.season :].unflatten(1, (-1, self.season))
        profile = seasons.mean(1).repeat(1, self.patch // self.season)[:, None]  # [B, 1, P]
        patches = F.pad(values, (padding, 0)).unflatten(1, (-1, self.patch))  # [B, K, P]
        # In a regular series, the residuals are far smaller than the values. They have their own
        # unit, so that the network can forecast such a series precisely.
        unit = (patches - profile).abs().mean((1, 2), keepdim=True) + 1e-3
        residuals = (patches - profile) / unit

        token_count = self.past_count + self.future_count
        is_future = torch.arange(token_count, device=values.device)[:, None] >= self.past_count
        channels = [
            F.pad(residuals, (0, 0, 0, self.future_count)),
            torch.cat([patches, profile.expand(-1, self.future_count, -1)], dim=1),
            *(x.expand(batch_size, token_count, 1) for x in (unit.log() / 2, zero / 2, is_future)),
        ]
        if step_inputs is not None:
            step_inputs = F.pad(step_inputs, (0, 0, padding, -self.horizon % self.patch))
            channels.append(step_inputs.reshape(batch_size, token_count, -1))
        layout = Layout.full(batch_size, token_count, values.device)
        encoded = self.encoder(self.embedding(layout.pack(torch.cat(channels, dim=2))), layout)
        hidden = self.dropout(layout.pad(encoded)[:, self.past_count :].flatten(0, 1))

        # The terms of the weighted sum: each patch's residuals, the profile, the last value and 0.
        constants = torch.cat([values[:, -1:, None], zero], dim=1).expand(-1, -1, self.patch)
        terms = torch.cat([residuals, profile, constants], dim=1)  # [B, K + 3, P]
        recency = 0.5 ** torch.arange(self.past_count, 0, -1, device=values.device)
        weights = MIXING_FACTOR * self.mixing_head(hidden) + F.pad(recency, (0, 3))
        mixed = weights.unflatten(0, (batch_size, -1)).to(terms.dtype) @ terms  # [B, F, P]
        offsets = self.head(hidden).view(*mixed.shape, self.quantiles)
        outputs = profile[..., None] + unit[..., None] * (mixed[..., None] + offsets)
        outputs = outputs.flatten(1, 2)[:, : self.horizon]
        if self.shortcut:
            recent = residuals.flatten(1)[:, -self.shortcut.in_features :]
            outputs = outputs + unit * self.shortcut(recent)[..., None]
        return decompress(outputs) * std[..., None] + mean[..., None], hidden

    def predict_mean(self, quantiles: Tensor, hidden: Tensor) -> Tensor:
        """Return the expected values, `[B, H, 1]`, as a learnt weighted sum of `quantiles`."""
        assert self.mean_head
        weights = MEAN_FACTOR * self.mean_head(hidden) + build_constant(MEAN_WEIGHTS, quantiles)
        weights = weights.unflatten(0, (len(quantiles), -1)).repeat_interleave(self.patch, dim=1)
        median = quantiles[..., 2:3]
        return median + (weights[:, : self.horizon] * (quantiles - median)).sum(2, keepdim=True)

    def get_token_labels(self) -> list[str]:
        """Name each token after its step nearest to the origin, between t-1 and t+1."""
        past = [f"t-{distance}" for distance in reversed(range(1, self.window + 1, self.patch))]
        return past + [f"t+{distance}" for distance in range(1, self.horizon + 1, self.patch)]
