"""Training a forecaster."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from heedful.config.schema import Config
from heedful.tasks.forecasting.config import ForecasterConfig
from heedful.tasks.forecasting.data.config import SeriesConfig
from heedful.tasks.forecasting.data.windows import Batch
from heedful.tasks.forecasting.pretrained import ChronosForecaster
from heedful.training.loaders import MicroBatch
from heedful.training.module import BaseModule
from heedful.training.totals import Totals
from heedful.transformer.forecaster import QUANTILES, ForecasterEnsemble

# The expected value has its own layer, whose updates do not depend on this factor. It only keeps
# squared errors from dominating the loss that is reported.
MEAN_LOSS_WEIGHT = 1e-3


def compute_summed_loss(
    name: str, outputs: Tensor, target: Tensor, weight: Tensor | float = 1
) -> Tensor:
    """Return the loss of `[batch, horizon, outputs]` against `[batch, horizon]`, NaN excluded.

    Each error is multiplied by `weight`.
    """
    errors = (target.nan_to_num()[..., None] - outputs.float()) * (~target.isnan() * weight)[
        ..., None
    ]
    if name == "mse":
        loss = errors.square().sum()
    elif name == "mae":
        loss = errors.abs().sum()
    elif name == "spectral":
        # The errors of adjacent steps are correlated, and those of frequencies much less so. Here a
        # wrong level counts once instead of at every step (Wang et al., FreDF).
        spectrum = torch.fft.rfft(errors, dim=-2, norm="ortho")
        loss = spectrum.abs().mean(-2).sum() * errors.size(-2)
    else:
        # The pinball loss is least where a share q of the targets lies below output q. It equals
        # (|error| + (2q - 1) * error) / 2.
        sums = errors.flatten(0, -2).sum(0)
        signed = sum((2 * level - 1) * sums[index] for index, level in enumerate(QUANTILES))
        loss = (errors[..., : len(QUANTILES)].abs().sum() + signed) / (2 * len(QUANTILES))
        loss = loss + MEAN_LOSS_WEIGHT * errors[..., len(QUANTILES) :].square().sum()
    return loss


def split_batch(batch: Batch, member_count: int, has_equal_sizes: bool = False) -> list[Batch]:
    """Return a part of `batch` for each member of an ensemble. Padding windows have no weight.

    With the same windows in the same order, the members' errors would be alike, and averaging them
    would gain little. `has_equal_sizes` pads all parts to one power of two.
    """
    member_rows = [(batch.keys % member_count == i).nonzero()[:, 0] for i in range(member_count)]
    min_size = 1  # a member without a window still needs a gradient, of zero
    if has_equal_sizes:
        min_size = 1 << (max(map(len, member_rows)) - 1).bit_length()
    parts = []
    for rows in member_rows:
        parts.append(batch.select(F.pad(rows, (0, max(min_size - len(rows), 0)))))
        parts[-1].loss_weight[len(rows) :] = 0
    return parts


class ForecastingModule(BaseModule):
    """Trains a forecaster's network. To change the loss, override `compute_loss`.

    The loss is in standardized units. The MSE and the MAE are in the units that the data set is
    scored in, and are the network's own: a run's final scores are those of its blend.
    """

    def __init__(self, config: Config, network: nn.Module) -> None:
        super().__init__(config)
        assert isinstance(config.model, ForecasterConfig) and isinstance(config.data, SeriesConfig)
        self.network, self.loss_name = network, config.model.loss
        self.scores_standardized = config.data.scored_standardized
        self.totals = Totals("loss", "mse", "mae", "targets")

    def forward(self, window: Tensor, features: Any = None) -> Tensor:
        """Map a batch's standardized `window` and its `features` to `[batch, horizon, outputs]`.

        The outputs are one point forecast, or the five `QUANTILES` and perhaps the expected value.
        """
        return self._run_network(self.network, window, features)

    def _run_network(self, network: nn.Module, window: Tensor, features: Any) -> Tensor:
        window = window.to(self.dtype)
        return network(window) if features is None else network(window, features)

    def compute_loss(self, batch: Any) -> Tensor:
        if isinstance(self.network, ChronosForecaster):
            return self.network.compute_loss(batch.features)
        if not isinstance(self.network, ForecasterEnsemble):
            outputs = self(batch.window, batch.features)
            return compute_summed_loss(self.loss_name, outputs, batch.target, batch.loss_weight)
        members, losses = self.network.members, []
        parts = batch if isinstance(batch, list) else split_batch(batch, len(members))
        for member, part in zip(members, parts, strict=True):
            outputs = self._run_network(member, part.window, part.features)
            losses.append(
                compute_summed_loss(self.loss_name, outputs, part.target, part.loss_weight)
            )
        return torch.stack(losses).sum()

    @property
    def supports_cuda_graphs(self) -> bool:
        return not isinstance(self.network, ChronosForecaster)

    def convert_to_static_shapes(self, batch: Batch) -> Batch | list[Batch]:
        if not isinstance(self.network, ForecasterEnsemble):
            return batch
        return split_batch(batch, len(self.network.members), has_equal_sizes=True)

    def update_metrics(self, batch: Batch) -> None:
        outputs = self(batch.window, batch.features)
        median = outputs[..., min(outputs.size(2) // 2, 2)]
        mean = outputs[..., -1] if outputs.size(2) > len(QUANTILES) else median
        unit = 1 if self.scores_standardized else batch.std
        self.totals.add(
            loss=compute_summed_loss(self.loss_name, outputs, batch.target, batch.loss_weight),
            mse=((batch.target - mean) * unit).square().nansum(),
            mae=((batch.target - median) * unit).abs().nansum(),
            targets=(~batch.target.isnan()).sum(),
        )

    def compute_metrics(self, split: str = "val") -> dict[str, float]:
        totals = self.totals.compute_and_reset()
        return {f"{split}/{k}": totals[k] / totals["targets"] for k in ("loss", "mse", "mae")}

    def test_step(self, batch: MicroBatch, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def on_test_epoch_end(self) -> None:
        self.log_exact(self.compute_metrics("test"))

    def predict_step(self, batch: MicroBatch, batch_idx: int) -> Tensor | None:
        """Return the standardized `[batch, horizon, outputs]` forecasts of a batch."""
        return None if batch.batch is None else self(batch.batch.window, batch.batch.features)
