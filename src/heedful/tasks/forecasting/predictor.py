"""A trained forecaster as users call it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from heedful.console import log
from heedful.data.tables import Table
from heedful.data.tables.cells import quote_cells
from heedful.errors import UserError
from heedful.tasks.forecasting.base_predictor import BasePredictor, Source, read_source
from heedful.tasks.forecasting.context import find_context, load_context
from heedful.tasks.forecasting.data.alignment import align_series
from heedful.tasks.forecasting.data.config import MAX_HORIZON
from heedful.tasks.forecasting.data.covariates import check_future_covariates
from heedful.tasks.forecasting.intervals import Forecast
from heedful.tasks.forecasting.joining import join_tables
from heedful.tasks.forecasting.metadata import Intervals
from heedful.tasks.forecasting.model import BlendedModel
from heedful.tasks.forecasting.rollout import MAX_BLOCKS, build_last_windows, forecast_from_end
from heedful.transformer.attention import record_attention


@dataclass(repr=False)
class ForecastPredictor(BasePredictor):
    """What `heedful.load` returns for a forecaster's run."""

    model: BlendedModel
    context_path: Path | None = None  # None for a copy of `model/` without its run

    @classmethod
    def load(cls, directory: Path, metadata: dict[str, Any]) -> ForecastPredictor:
        """Read the model in `directory`, whose `model.json` holds `metadata`."""
        return cls(BlendedModel.load(directory, metadata), find_context(directory))

    def save(self, directory: Path) -> None:
        """Write the model, without its context."""
        self.model.save(directory)

    def to(self, device: str | torch.device) -> Self:
        """Move the network to `device`, and return the predictor."""
        self.model = replace(self.model, network=self.network.to(device))
        return self

    @property
    def network(self) -> torch.nn.Module:
        return self.model.network

    @property
    def method(self) -> str:
        return self.model.method

    @property
    def intervals(self) -> Intervals:
        return self.model.metadata.intervals

    @cached_property
    def context(self) -> Table | None:
        """The last rows of the training data, if the model is in its run."""
        return load_context(self.context_path, self.model.metadata) if self.context_path else None

    def predict_table(
        self, table: Table, horizon: int | None, levels: Sequence[float], fast: bool
    ) -> tuple[Forecast, list[np.ndarray]]:
        model = replace(self.model, fast=fast) if fast else self.model
        horizon = model.spec.horizon if horizon is None else horizon
        self.check_horizon(horizon, min(MAX_BLOCKS * model.spec.horizon, MAX_HORIZON))
        if features := model.metadata.features:
            check_future_covariates(table, horizon, features.sparse_names)
        forecast = forecast_from_end(model, table, horizon)
        return forecast, [forecast.get_quantile(level) for level in levels]

    def read_context(
        self, frame: Source = None, horizon: int | None = None, **options: Any
    ) -> Table:
        if frame is not None:
            table = self.read_table(frame, **options)
        elif given := [key for key, value in options.items() if value is not None]:
            raise UserError(f"The option {given[0]} needs a table to read.")
        elif self.context is None:
            raise UserError(
                "This model is not in its run directory, and holds no rows of data. Name the table "
                "to forecast from: heedful forecast MODEL FILE, or forecast(frame) in Python."
            )
        else:
            table = self.context
        model, window = self.model, self.model.spec.window
        alignment = align_series(table, model.metadata.common_end, model.spec.horizon)
        table = self.select_context(alignment, model.context_length)
        short_names = [series.name for series in table.series if len(series.values) < window / 2]
        if short_names and frame is not None:
            log.info(
                f"The model reads {window} rows, and these series have under half as many: "
                f"{quote_cells(short_names)}. More history gives a better forecast."
            )
        return table

    def read_table(self, frame: Source, **options: Any) -> Table:
        """Read `frame` as the training data was read. Rows that continue it are appended to it."""
        calendar = self.model.metadata.get_calendar()
        table = read_source(frame, self.model.metadata.table, options, calendar)
        if calendar and table.calendar and calendar.step != table.calendar.step:
            raise UserError(
                f"The model was trained on steps of {calendar.frequency}, and this table has steps "
                f"of {table.frequency}. Give rows with the same step, or train a new model."
            )
        lengths = [len(series.values) for series in table.series]
        if min(lengths) < self.model.context_length and self.context:
            table = join_tables(self.context, table, self.model.spec.horizon)
            if added_count := sum(len(series.values) for series in table.series) - sum(lengths):
                log.info(f"Appended the table to {added_count:,} earlier rows from the run.")
        return replace(table, series=[series.from_first_value() for series in table.series])

    @torch.no_grad()
    def attention(
        self, frame: Source = None, **options: Any
    ) -> dict[str, tuple[Tensor, list[str], list[str]]]:
        """Return the first series' last `[layers, heads, tokens, tokens]` weights, with labels."""
        if "chronos" in self.model.metadata.network:
            raise UserError("heedful does not draw the attention of Chronos-2.")
        table = self.read_context(frame, **options)
        windows = build_last_windows(self.model, replace(table, series=table.series[:1]))
        network = getattr(self.network, "members", [self.network])[0]
        with record_attention(network) as recorded:
            self.model.predict_candidates(windows, np.arange(1), ())
        labels = network.get_token_labels()
        return {"encoder": (torch.cat(list(recorded.values())).cpu(), labels, labels)}
