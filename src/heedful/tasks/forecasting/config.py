"""The `model.*` keys of a forecaster."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from heedful.config.base import Share
from heedful.config.model import MAX_PARAMETERS, ModelConfig
from heedful.errors import UserError
from heedful.storage.hub import ModelName
from heedful.tasks.forecasting.data.config import Window

MAX_TOKENS = 2048
MASKED_TOKENS = 20  # by default, about the most for the window and the horizon
QUANTILE_COUNT = 5
# The keys that are not arguments of the network.
RUN_KEYS = {
    *("kind", "layers", "loss", "loss_scale", "refit", "refit_blend"),
    *("blend", "blend_methods", "blend_shrinkage"),
    *("start_from", "blend_with", "lora_rank"),
}


class ForecasterConfig(ModelConfig):
    """The `model.*` keys of a forecaster."""

    kind: Literal["forecaster"] = "forecaster"
    """The task of the model."""
    patch: Window | None = None
    """The number of rows in one token. By default, it follows from the window and the season. A
    window can have at most 2,048 tokens."""
    tokens: Literal["patches", "phases", "masked"] = "patches"
    """How a window becomes tokens. `masked` cuts the window and the masked horizon into patches,
    and is the only value that reads covariates. `patches` encodes only the window. With `phases`, a
    token holds one position of every patch."""
    normalize: bool = True
    """Standardize each window by its own mean and standard deviation. `tokens=masked` requires
    it."""
    shortcut: Annotated[int, Field(ge=0)] | None = None
    """The number of most recent rows that also reach the output through a linear map. 0 turns it
    off. By default, it follows from `tokens` and the size of the data."""
    head_dropout: Share | None = None
    """The dropout rate before the output layer. By default, it follows from the size of the
    data."""
    loss: Literal["mse", "mae", "spectral", "quantile"] = "quantile"
    """The training loss. `quantile` trains five quantiles. `spectral` is the MAE of the error's
    Fourier transform."""
    loss_scale: Literal["std", "seasonal_change"] = "std"
    """The unit of each series' errors in the loss: its standard deviation, or its mean change over
    one season, as in MASE."""
    ensemble: Annotated[int, Field(ge=1, le=100)] | None = None
    """The number of networks whose forecasts are averaged. Training time is proportional to it. By
    default, it follows from the size of the data."""
    blend: bool = False
    """Blend the network with statistical methods, with weights that are fitted on the validation
    rows. `false` always uses the network alone."""
    blend_methods: list[Literal["smoothing", "regression"]] = Field(["smoothing"])
    """The statistical methods that the blend may use. `regression` is a ridge regression. It is
    used only for a table with numeric covariates, and without holidays or categorical future
    covariates."""
    blend_shrinkage: Annotated[float, Field(ge=0)] = 0
    """How far the blend's weights are shrunk towards weights that follow each method's own error.
    If the scored rows span `n` horizons, the combination with the lowest error has a share of at
    most `n / (n + blend_shrinkage)`."""
    refit: Literal["restart", "continue"] = "restart"
    """How the final model is fitted on all rows. `continue` trains the tested model further, and
    `restart` trains a new one."""
    refit_blend: bool = False
    """Fit the final model's blend on the validation and test rows together. The test scores remain
    those of the blend that is fitted on the validation rows alone."""
    start_from: ModelName | None = None
    """A run or a pretrained model, such as `hf:amazon/chronos-2`, to fine-tune."""
    blend_with: ModelName | None = None
    """A pretrained model, such as `hf:amazon/chronos-2`, to add to the blend without training
    it."""
    lora_rank: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Fine-tune low-rank updates of this rank instead of all weights. It requires `start_from`."""

    @model_validator(mode="after")
    def check_combinations(self) -> Self:
        if self.lora_rank and not self.start_from:
            raise ValueError("model.lora_rank applies to fine-tuning. Set model.start_from too")
        if self.blend_with and not self.blend:
            raise ValueError("model.blend_with requires model.blend=true")
        if self.tokens == "masked" and not self.normalize:
            raise ValueError("model.normalize=false requires model.tokens=patches or phases")
        return self

    def resolve_defaults(
        self, window: int, horizon: int, season: int, window_count: int, series_count: int = 1
    ) -> Self:
        """Return a copy without null sizes, for `window_count` training windows of this shape."""
        config, is_small = self.model_copy(deep=True), window_count < 500
        if self.tokens == "masked":
            season_count = -(-(window + horizon) // (MASKED_TOKENS * season))
            is_large = window_count >= 25_000
            config.set_defaults(
                patch=min(season * max(season_count, -(-4 // season)), window),
                width=64 if is_large else 16 if is_small else 32,
                encoder_layers=2 if is_large else 1,
                # One network overfits less on many series, so that an ensemble gains less.
                ensemble=2 if is_large and series_count >= 100 else 3 if is_small else 4,
                shortcut=0,
                dropout=0.1 if is_small else 0.0,
            )
        config.set_defaults(
            patch=season if self.tokens == "phases" else -(-window // 8),
            encoder_layers=1,
            width=16 if window_count < 20_000 else 32,
            shortcut=1 if is_small else 24,
            dropout=0.2 if is_small else 0.1,
            head_dropout=0.1 if is_small else 0.0,
            ensemble=1,
        )
        config.set_defaults(feedforward=2 * config.width)
        config.check_size(window, horizon)
        return config

    def count_tokens(self, window: int, horizon: int) -> int:
        """Count the tokens of one window."""
        assert self.patch
        future_count = -(-horizon // self.patch) if self.tokens == "masked" else 0
        return self.patch if self.tokens == "phases" else -(-window // self.patch) + future_count

    def check_size(self, window: int, horizon: int) -> None:
        """Raise `UserError` if the network for this `window` and `horizon` exceeds a limit."""
        assert self.patch
        if self.patch > window:
            raise UserError(f"model.patch={self.patch} is longer than data.window={window}.")
        token_count, by_phase = self.count_tokens(window, horizon), self.tokens == "phases"
        if token_count > MAX_TOKENS:
            raise UserError(
                f"A window would be {token_count:,} tokens, and the limit is {MAX_TOKENS:,}. "
                + ("Lower model.patch." if by_phase else "Raise model.patch, or lower data.window.")
            )
        head_size = token_count * self.width * horizon * QUANTILE_COUNT
        if self.tokens == "patches" and head_size > MAX_PARAMETERS:
            raise UserError(
                f"The model's head exceeds the limit of {MAX_PARAMETERS:,} parameters. "
                "Raise model.patch, or lower model.width."
            )

    def get_network_options(self) -> dict[str, Any]:
        """Return the network's keyword arguments, except those that come from the data."""
        options = self.model_dump(exclude=RUN_KEYS)
        return options | {"quantiles": QUANTILE_COUNT if self.loss == "quantile" else 1}
