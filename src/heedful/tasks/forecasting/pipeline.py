"""A forecasting job: train, backtest and, for the user's own table, refit on all rows."""

import copy
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule
from torch import nn

from heedful.config.schema import Config
from heedful.console import log
from heedful.errors import UserError
from heedful.tasks.forecasting import plots
from heedful.tasks.forecasting.backtest import Backtest
from heedful.tasks.forecasting.backtest_stage import BacktestStage
from heedful.tasks.forecasting.calibration import fit_intervals
from heedful.tasks.forecasting.context import save_context, truncate_table
from heedful.tasks.forecasting.data.config import TableConfig
from heedful.tasks.forecasting.data.splits import count_fitted_rows
from heedful.tasks.forecasting.datamodule import ForecastingDataModule
from heedful.tasks.forecasting.metadata import Blend, ForecasterMetadata
from heedful.tasks.forecasting.model import BlendedModel, get_context_length
from heedful.tasks.forecasting.module import ForecastingModule
from heedful.tasks.forecasting.networks import build_network
from heedful.tasks.forecasting.predictor import ForecastPredictor
from heedful.tasks.forecasting.pretrained import ChronosForecaster
from heedful.tasks.forecasting.regression import fit_regression, supports_regression
from heedful.tasks.forecasting.score_summary import format_score_summary
from heedful.tasks.networks import (
    check_network,
    estimate_activation_bytes,
)
from heedful.training.factories import build_subclass
from heedful.training.job import Job
from heedful.training.memory import check_memory
from heedful.training.pipeline import Pipeline
from heedful.training.seeding import use_seed
from heedful.training.weights import assign_weights, get_weights
from heedful.transformer.lora import add_lora, merge_lora

SNAPSHOT_CALIBRATION_VALUES = 20_000
CONTINUATION_SHARE = 1 / 3  # of the first stage's steps, with model.refit=continue
MIN_WINDOWS_FOR_RAW_INTERVALS = 2000  # quantiles that are learnt from fewer are smoothed


class ForecastingPipeline(Pipeline):
    module_class = ForecastingModule
    datamodule: ForecastingDataModule

    def __init__(self, config: Config) -> None:
        self.datamodule = datamodule = build_subclass(
            ForecastingDataModule, config.data, "data", config
        )
        datamodule.setup()
        self.config, self.summary = datamodule.config, datamodule.summary
        self.hashes = datamodule.hashes
        self.options = self._get_network_options()
        self._check_network()

    def _get_network_options(self) -> dict[str, Any]:
        datamodule, data = self.datamodule, self.datamodule.data_config
        options = {"window": data.window, "horizon": data.horizon}
        if datamodule.start and datamodule.start.chronos:
            return options | {"chronos": datamodule.start.chronos.options}
        if features := datamodule.feature_spec:
            options |= {"season": data.season} | features.get_network_options()
        return options | datamodule.model_config.get_network_options()

    def _check_network(self) -> None:
        """Refuse a network that is invalid, or that cannot be trained in memory."""
        datamodule, data = self.datamodule, self.datamodule.data_config
        assert data.window and data.horizon and data.batch_size
        window_count = min(data.batch_size, len(datamodule.splits.train))
        if datamodule.start and (chronos := datamodule.start.chronos):
            length = (data.window + data.horizon) // chronos.patch_length + 2
            token_count = window_count * length * (1 + len(datamodule.table.covariates))
            # A block has two attention layers.
            options = chronos.options | {"encoder_layers": 2 * len(chronos.blocks)}
            parameter_count = sum(parameter.numel() for parameter in chronos.parameters())
            parameter_count //= 4 if datamodule.model_config.lora_rank else 1  # no optimizer state
        else:
            check_network(options := self.options)
            length = datamodule.model_config.count_tokens(data.window, data.horizon)
            token_count = window_count * length * self.options["ensemble"]
            with torch.random.fork_rng(devices=[]), torch.device("meta"):
                parameter_count = sum(x.numel() for x in build_network(**options).parameters())
        activation_bytes = estimate_activation_bytes(options, token_count, length)
        check_memory(self.config, parameter_count, activation_bytes)

    def build_module(
        self, stage: str | None = None, source: nn.Module | None = None
    ) -> ForecastingModule:
        """Build the module of `stage`. Its network is a copy of `source`, if that is given."""
        config, start = self.config, self.datamodule.start
        with use_seed(config.seed, stage):
            if source:
                network = copy.deepcopy(source).cpu()
            elif start and start.chronos:
                network = ChronosForecaster(copy.deepcopy(start.chronos), self.options["window"])
            else:
                network = build_network(**self.options)
                if start and start.model:
                    network.load_state_dict(start.model.network.state_dict())
            if rank := self.datamodule.model_config.lora_rank:
                add_lora(network, rank)
            return build_subclass(ForecastingModule, config.module, "module", config, network)

    def _copy_model(self, module: LightningModule) -> BlendedModel:
        """Return a float32 copy of a module in training. Predicting would change its mode."""
        copied_module = self.build_module()
        assign_weights(copied_module, get_weights(module))
        return self._build_model(copied_module.network.to(module.device), self.datamodule)

    def build_predictor(self, module: LightningModule) -> ForecastPredictor | None:
        if self.datamodule.is_chronos:  # its attention is not drawn
            return None
        predictor, alignment = (
            ForecastPredictor(self._copy_model(module)),
            self.datamodule.alignment,
        )
        predictor.context = replace(alignment.table, series=alignment.active_series[:1])
        return predictor

    def save_snapshot(self, module: LightningModule, directory: Path) -> None:
        """Save the network without a blend. A sample of validation calibrates its intervals."""
        model, splits = self._copy_model(module), self.datamodule.splits
        model.metadata.blend = Blend()
        if (windows := splits.validation) and not self.datamodule.is_chronos:
            sample = windows.select(windows.get_subsample_indices(SNAPSHOT_CALIBRATION_VALUES))
            backtest = Backtest(model, sample, splits.series, [])
            model.metadata.intervals = fit_intervals(model, [backtest])
        model.save(directory)

    def run(self, job: Job) -> dict[str, Any]:
        datamodule, directory = self.datamodule, job.directory
        if job.is_global_zero:
            save_context(truncate_table(datamodule.table, self._get_context_length()), directory)
        model = tested_model = self._fit_model(job, datamodule, self.build_module())
        if isinstance(datamodule.data_config, TableConfig):
            log.info("Training again, on all rows.")
            steps, source = int(job.metrics["train/best_step"]), None
            if datamodule.model_config.refit == "continue" and tested_model.normalizes:
                source = tested_model.network
                if not job.main_average:  # weights are averaged at the main stage's steps
                    steps = math.ceil(steps * CONTINUATION_SHARE)
            module = self.build_module("refit", source)
            model = self._fit_model(job, datamodule.derive_refit(), module, "refit", steps)
        if not job.is_global_zero:
            return {}
        plots.plot_data(directory / "plots" / "data.png", datamodule.splits)
        stage = BacktestStage(tested_model, datamodule, directory)
        stage.run()
        if model is not tested_model:
            stage.calibrate_refitted(model)
            if "chronos" in model.metadata.blend.weights:  # `backtest/` reads the copy in `model/`
                tested_model.member_directory = None
            tested_model.save(directory / "backtest")
        model.save(directory / "model")
        log.info(format_score_summary(model, tested_model, stage.metrics, datamodule.data_config))
        self._plot_forecast(model, directory / "plots" / "forecast.png")
        return stage.metrics | {"train/values": int(job.histories[None].target_count)}

    def _get_context_length(self) -> int:
        has_member = self.datamodule.member_directory is not None
        windows = self.datamodule.splits.train
        return get_context_length(windows.spec, has_member, bool((windows.panel.values == 0).any()))

    def _fit_model(
        self,
        job: Job,
        datamodule: ForecastingDataModule,
        module: ForecastingModule,
        stage: str | None = None,
        steps: int | None = None,
    ) -> BlendedModel:
        job.fit(module, datamodule, stage, steps)
        model = self._build_model(module.network.to(job.device), datamodule)
        if self._uses_regression() and job.is_global_zero:
            model.regression_coefficients = fit_regression(datamodule.splits.train)
        return model

    def _uses_regression(self) -> bool:
        config = self.datamodule.model_config
        is_requested = config.blend and "regression" in config.blend_methods
        return is_requested and supports_regression(self.datamodule.splits.train)

    def _build_model(self, network: nn.Module, datamodule: ForecastingDataModule) -> BlendedModel:
        if datamodule.model_config.lora_rank:
            merge_lora(network)
        splits, table = datamodule.splits, datamodule.table
        has_many_windows = len(self.datamodule.splits.train) >= MIN_WINDOWS_FOR_RAW_INTERVALS
        metadata = ForecasterMetadata(
            network=self.options,
            season=splits.train.spec.season,
            calendar=table.calendar.to_dict() if table.calendar else None,
            standardize=datamodule.data_config.standardize,
            table=table.options,
            common_end=datamodule.common_end,
            training_cutoffs=splits.get_cutoffs(table.series),
            pretrained_model=datamodule.model_config.start_from if datamodule.is_chronos else None,
            features=datamodule.feature_spec,
            smooths_intervals=not (
                datamodule.is_chronos or (datamodule.reads_features and has_many_windows)
            ),
        )
        if earlier := datamodule.earlier_model:
            cutoffs, own = earlier.metadata.training_cutoffs, metadata.training_cutoffs
            for series in (each for each in table.series if each.name in cutoffs):
                if count_fitted_rows(series, cutoffs[series.name]) > own[series.name][0]:
                    own[series.name] = cutoffs[series.name]
            # These stay only if the earlier model has seen all validation rows.
            needs_files = earlier.metadata.blend.weights.keys() & {"chronos", "regression"}
            if not needs_files and earlier.spec == splits.test.spec:
                metadata.blend = earlier.metadata.blend
                metadata.intervals = earlier.metadata.intervals
        return BlendedModel(network, metadata, splits.scaler, datamodule.member_directory)

    def _plot_forecast(self, model: BlendedModel, path: Path) -> None:
        active_series = self.datamodule.alignment.active_series
        table = replace(self.datamodule.table, series=plots.select_largest(active_series))
        table = truncate_table(table, model.context_length)
        try:
            forecast = ForecastPredictor(model).forecast_table(table)
        except UserError as error:  # the future covariates may come later, in another file
            log.info(f"No forecast is drawn. {error}")
        else:
            plots.plot_forecast(path, model.method, table.series, forecast, len(active_series))
