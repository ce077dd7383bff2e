"""The LightningDataModule of forecasting: series, their splits by time, and their windows."""

import copy
import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from heedful.data.tables import Table
from heedful.data.tables.table import collect_steps
from heedful.errors import UserError
from heedful.tasks.forecasting.config import ForecasterConfig
from heedful.tasks.forecasting.data import ett
from heedful.tasks.forecasting.data.alignment import align_series
from heedful.tasks.forecasting.data.calendar_features import CalendarFeatures
from heedful.tasks.forecasting.data.config import EttConfig, SeriesConfig, TableConfig
from heedful.tasks.forecasting.data.covariates import drop_covariates, find_short_covariates
from heedful.tasks.forecasting.data.defaults import resolve_data_config
from heedful.tasks.forecasting.data.features import FeaturePanel, FeatureSpec
from heedful.tasks.forecasting.data.sources import read
from heedful.tasks.forecasting.data.splits import Splits, split_series
from heedful.tasks.forecasting.data.windows import Windows
from heedful.tasks.forecasting.model import BlendedModel
from heedful.tasks.forecasting.pretrained import ChronosWindows
from heedful.tasks.forecasting.starting_point import StartingPoint, fetch_chronos
from heedful.training.datamodule import BaseDataModule
from heedful.training.loaders import EvaluationLoader, Examples

MAX_LISTED_SERIES = 20
MAX_LOSS_WEIGHT = 50  # for a series that changes very little from one season to the next
CHRONOS_STEPS = 200
CHRONOS_VALIDATION_WINDOWS = 128  # for the validations during training


class ForecastingDataModule(BaseDataModule):
    """Batches of standardized windows and their targets. A subclass may override `read_table`."""

    start: StartingPoint | None = None  # of `model.start_from`
    member_directory: Path | None = None  # of `model.blend_with`

    @property
    def is_chronos(self) -> bool:
        """Whether the network that is trained is a Chronos-2."""
        return bool(self.start and self.start.chronos)

    @property
    def earlier_model(self) -> BlendedModel | None:
        """The model of `model.start_from`, if that is one of our runs."""
        return self.start.model if self.start else None

    @property
    def reads_features(self) -> bool:
        return self.is_chronos or self.model_config.tokens == "masked"

    @property
    def model_config(self) -> ForecasterConfig:
        assert isinstance(self.config.model, ForecasterConfig)
        return self.config.model

    @property
    def data_config(self) -> SeriesConfig:
        assert isinstance(self.config.data, SeriesConfig)
        return self.config.data

    @property
    def table(self) -> Table:
        return self.alignment.table

    @property
    def common_end(self) -> bool | None:
        """`data.common_end`, where the data has that key."""
        return getattr(self.data_config, "common_end", None)

    def read_table(self) -> tuple[Table, dict[str, str]]:
        """Return the series, and the hashes of the files that they came from."""
        return read(self.data_config)

    def prepare_data(self) -> None:
        """Download a named data set, once for all the ranks of a node."""
        if not self.is_loaded and isinstance(self.data_config, EttConfig):
            ett.fetch_ett_file(self.data_config.name)

    def load_data(self) -> None:
        self._load_earlier_models()
        table, self.hashes = self.read_table()
        if (horizon := self.data_config.horizon) is None:
            raise UserError("Say how many steps to forecast, as in data.horizon=12.")
        self.alignment = align_series(table, self.common_end, horizon)
        self.alignment.table = self._select_covariates(horizon)
        uses_chronos = self.is_chronos or self.member_directory is not None
        self.config.data = data = resolve_data_config(self.data_config, self.table, uses_chronos)
        if isinstance(data, TableConfig):
            data.set_defaults(**asdict(self.table.options))
        assert data.window and data.season
        splits = split_series(self.alignment, data)
        self.feature_spec = self._fit_features(splits)
        if not self.is_chronos:
            self.config.model = self.model_config.resolve_defaults(
                data.window, horizon, data.season, len(splits.train), len(splits.series)
            )
        self._set_splits(splits)
        self._resolve_training_length(len(splits.train))
        self._write_summary()

    def _load_earlier_models(self) -> None:
        """Load `model.start_from` and locate `model.blend_with`, and adapt the config to them."""
        model = self.model_config
        if model.blend_with:
            model.blend_with, self.member_directory = fetch_chronos(
                model.blend_with, "model.blend_with"
            )
        if not model.start_from:
            return
        self.start = start = StartingPoint.load(model)
        self.config.model = start.inherit_architecture(model)
        self.config.data = start.inherit_data_keys(self.data_config)

    def _select_covariates(self, horizon: int) -> Table:
        """Return the table without the inferred covariates that the network cannot use."""
        table, data = self.table, self.data_config
        inferred = [
            x.name for x in table.covariates if not getattr(data, f"{x.role}_covariates", 1)
        ]
        usable = [covariate.name for covariate in table.covariates]
        if self.earlier_model and not self.is_chronos:
            features = self.earlier_model.metadata.features
            usable = [covariate.name for covariate in features.covariates] if features else []
            reason = "the model of model.start_from has no such covariate"
        else:
            usable = usable if self.reads_features else []
            reason = "covariates require model.tokens=masked"
        unusable = [
            covariate.name for covariate in table.covariates if covariate.name not in usable
        ]
        if named := [name for name in unusable if name not in inferred]:
            raise UserError(f"Cannot use {named[0]!r}: {reason}.")
        table = drop_covariates(table, unusable, reason)
        short = find_short_covariates(table, self.alignment.active_series, horizon)
        names = [covariate.name for covariate in short if covariate.name in inferred]
        return drop_covariates(
            table, names, f"the future rows are fewer than data.horizon={horizon}"
        )

    def _fit_features(self, splits: Splits) -> FeatureSpec | None:
        data, table = self.data_config, self.table
        country = table.options.holidays
        if self.earlier_model and not self.is_chronos:
            return self.earlier_model.metadata.features
        if not self.reads_features:
            if country and not (table.calendar and table.calendar.country):
                raise UserError("data.holidays requires model.tokens=masked.")
            return None
        calendar = CalendarFeatures()
        if table.calendar and isinstance(data, TableConfig) and not self.is_chronos:
            times = pd.DatetimeIndex(collect_steps([series.steps for series in table.series]))
            calendar = CalendarFeatures.choose(
                table.calendar, times, splits.train.spec.horizon, data.calendar, country
            )
        return FeatureSpec.fit(replace(table, series=splits.series), splits.train.stops, calendar)

    def _resolve_training_length(self, window_count: int) -> None:
        trainer = self.config.trainer
        if not trainer.has_length:
            steps = int(np.clip(7 * math.sqrt(window_count), 300, 2500))
            trainer.max_steps = CHRONOS_STEPS if self.is_chronos else steps
        if (trainer.max_steps or 0) > 0 and not trainer.check_val_every_n_epoch:
            trainer.set_defaults(val_check_interval=math.ceil((trainer.max_steps or 0) / 4))

    def _write_summary(self) -> None:
        keys = ("season", "window", "horizon", "validation_rows", "test_rows")
        self.summary = self.table.reading | {key: getattr(self.data_config, key) for key in keys}
        if self.feature_spec and self.feature_spec.calendar.names:
            self.summary["calendar_features"] = self.feature_spec.calendar.names
        if excluded_count := len(self.table.series) - len(self.splits.series):
            self.summary["series_too_short_to_backtest"] = excluded_count
        if ended := self.alignment.ended_series:
            self.summary["ended_series_count"] = len(ended)
            self.summary["ended_series"] = dict(list(ended.items())[:MAX_LISTED_SERIES])

    def _set_splits(self, splits: Splits) -> None:
        train, panel = splits.train, splits.train.panel
        member_count = self.model_config.ensemble or 1  # each gets data.batch_size windows
        train.spec = train.spec._replace(batch_size=(train.spec.batch_size or 1) * member_count)
        if self.feature_spec:
            table = replace(self.table, series=splits.series)
            panel.features = FeaturePanel(self.feature_spec, table, train.spec.horizon)
        if self.model_config.loss_scale == "seasonal_change":
            changes = panel.compute_seasonal_changes(train.stops, train.spec.season)
            weights = np.nan_to_num(panel.std / changes, nan=1).clip(max=MAX_LOSS_WEIGHT)
            panel.loss_weights = weights / weights.mean()
        self.splits, self.train_examples = splits, self._wrap_windows(train)
        validation = splits.validation
        if self.is_chronos and len(validation) > CHRONOS_VALIDATION_WINDOWS:
            validation = validation.select(
                slice(None, None, len(validation) // CHRONOS_VALIDATION_WINDOWS)
            )
        self.validation_examples = self._wrap_windows(validation) if validation else None

    def _wrap_windows(self, windows: Windows) -> Examples:
        batch_size = self.data_config.batch_size
        return ChronosWindows(windows, batch_size) if self.is_chronos and batch_size else windows

    def derive_refit(self) -> Self:
        """Return a copy that trains on every row, and so has none to validate or test on."""
        derived = copy.copy(self)
        derived._set_splits(split_series(self.alignment, self.data_config, refit=True))
        return derived

    def test_dataloader(self) -> EvaluationLoader:
        return EvaluationLoader(self._wrap_windows(self.splits.test), self.trainer)

    def predict_dataloader(self) -> EvaluationLoader:
        return self.test_dataloader()
