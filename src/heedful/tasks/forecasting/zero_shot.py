"""Forecast a table with a pretrained model, without training."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch

from heedful.console import log
from heedful.data.tables import Table, TableOptions
from heedful.errors import UserError
from heedful.storage.hub import PretrainedModel
from heedful.tasks.forecasting.base_predictor import BasePredictor, Source, read_source
from heedful.tasks.forecasting.chronos import Chronos2, ChronosPredictor, load_chronos
from heedful.tasks.forecasting.data.alignment import align_series
from heedful.tasks.forecasting.data.calendar_features import CalendarFeatures
from heedful.tasks.forecasting.data.config import MAX_HORIZON
from heedful.tasks.forecasting.data.covariates import (
    check_future_covariates,
    drop_covariates,
    find_short_covariates,
)
from heedful.tasks.forecasting.data.features import FeaturePanel, FeatureSpec
from heedful.tasks.forecasting.data.windows import Panel, Windows, WindowSpec
from heedful.tasks.forecasting.intervals import Forecast, compute_half_widths
from heedful.tasks.forecasting.pretrained import predict_with_chronos, summarize_forecast


@dataclass(repr=False)
class ZeroShotPredictor(BasePredictor):
    """What `heedful.load` returns for Chronos-2. Its intervals are the network's own."""

    network: Chronos2
    _predictors: dict[bool, ChronosPredictor] = field(default_factory=dict)  # by `fast`

    @classmethod
    def load(cls, pretrained: PretrainedModel) -> ZeroShotPredictor:
        """Read the weights of `pretrained`."""
        return cls(load_chronos(pretrained.directory))

    def to(self, device: str | torch.device) -> Self:
        """Move the network to `device`, and return the predictor."""
        self.network.to(device)
        self._predictors.clear()
        return self

    @property
    def method(self) -> str:
        return "Chronos-2"

    def attention(self, frame: Source = None, **options: Any) -> Any:
        raise UserError("heedful does not draw the attention of Chronos-2.")

    def read_context(
        self, frame: Source = None, horizon: int | None = None, **options: Any
    ) -> Table:
        if frame is None or horizon is None:
            raise UserError(
                "A pretrained model needs a table and a horizon: heedful forecast MODEL FILE "
                "--horizon N, or forecast(frame, horizon=N) in Python."
            )
        self.check_horizon(horizon, MAX_HORIZON)
        table = read_source(frame, TableOptions(), options)
        table.series = [series.from_first_value() for series in table.series]
        table = self.select_context(
            align_series(table, None, horizon), self.network.max_context_length
        )
        short = find_short_covariates(table, table.series, horizon)
        if options.get("future_covariates") is None:
            table = drop_covariates(table, [covariate.name for covariate in short], "")
        used = [covariate.name for covariate in table.covariates if covariate.role != "static"]
        static = [covariate.name for covariate in table.covariates if covariate.role == "static"]
        ignored = [*table.reading.get("ignored_columns", []), *static]
        for label, names in (("Covariates", used), ("Ignored columns", ignored)):
            if names:
                log.info(f"{label}: {', '.join(map(repr, names))}.")
        return table

    def predict_table(
        self, table: Table, horizon: int | None, levels: Sequence[float], fast: bool
    ) -> tuple[Forecast, list[np.ndarray]]:
        assert horizon
        lengths = np.array([len(series.values) for series in table.series])
        spec = FeatureSpec.fit(table, lengths, CalendarFeatures())
        check_future_covariates(table, horizon, spec.sparse_names)
        panel = Panel([series.values for series in table.series], [(0, 1)] * len(lengths))
        panel.features = FeaturePanel(spec, table, horizon)
        indices, context_length = np.arange(len(lengths)), self.network.max_context_length
        windows = Windows(panel, indices, lengths, lengths, WindowSpec(context_length, horizon, 1))
        if fast not in self._predictors:
            self._predictors[fast] = ChronosPredictor(self.network, fast=fast)
        result = predict_with_chronos(self._predictors[fast], windows, indices, context_length)

        is_signed = np.array([x.had_negative_value or (x.values < 0).any() for x in table.series])
        floor, outputs = np.where(is_signed, -np.inf, 0)[:, None], summarize_forecast(result)
        mean, median = np.maximum(outputs[..., 5], floor), outputs[..., 2]
        quantiles = np.maximum(np.moveaxis(result.compute_quantiles(levels), 2, 0), floor)
        return Forecast(mean, median, compute_half_widths(outputs), floor), list(quantiles)
