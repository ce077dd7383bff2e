"""A network together with its blend and its calibration: windows in, distributions out."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load_file, save
from torch import nn

from heedful.data.tables import Table
from heedful.files import read_json, write_json
from heedful.storage.migrations import migrate_forecaster_metadata
from heedful.storage.models import load_weights, wrap_read_errors, write_model
from heedful.tasks.forecasting import baselines, intervals, pretrained, regression
from heedful.tasks.forecasting.blending import METHOD_NAMES, Candidates, format_ensemble_weights
from heedful.tasks.forecasting.chronos import ChronosPredictor, load_chronos
from heedful.tasks.forecasting.data.features import FeaturePanel
from heedful.tasks.forecasting.data.windows import (
    Panel,
    Scaler,
    Windows,
    WindowSpec,
    compute_mean_and_std,
)
from heedful.tasks.forecasting.intervals import Forecast
from heedful.tasks.forecasting.metadata import ForecasterMetadata
from heedful.tasks.forecasting.networks import build_network

MEMBER_DIRECTORY = "chronos"  # inside `model/`, with the files of `model.blend_with`
REGRESSION_FILE = "regression.safetensors"
MEMBER_FILES = ("config.json", "model.safetensors")


def get_context_length(spec: WindowSpec, has_member: bool, is_intermittent: bool) -> int:
    """Return the most rows of a series that a forecast reads."""
    member_rows = pretrained.MEMBER_CONTEXT_LENGTH * has_member
    return max(spec.history, member_rows, baselines.INTERMITTENT_ROWS * is_intermittent)


@dataclass(repr=False)
class BlendedModel:
    """All that a `model/` directory holds. It contains no rows of the data."""

    network: nn.Module
    metadata: ForecasterMetadata
    scaler: Scaler
    member_directory: Path | None = None  # of the Chronos-2 in the blend
    regression_coefficients: np.ndarray | None = None  # of the linear regression in the blend
    fast: bool = False  # whether Chronos-2 runs in int8

    @classmethod
    def load(cls, directory: Path, stored_metadata: dict[str, Any]) -> BlendedModel:
        """Read the model in `directory`, whose `model.json` holds `stored_metadata`."""
        with wrap_read_errors(directory):
            values = migrate_forecaster_metadata(stored_metadata)
            metadata = ForecasterMetadata.model_validate(values)
            network = build_network(**metadata.network)
            load_weights(network, directory, stored_metadata["format"])
            scaler = read_json(directory / "scaler.json")
            coefficients = None
            if "regression" in metadata.blend.weights:
                coefficients = load_file(directory / REGRESSION_FILE)["coefficients"]
        member_directory = directory / MEMBER_DIRECTORY
        if directory.name == "backtest" and not member_directory.exists():
            member_directory = directory.with_name("model") / MEMBER_DIRECTORY  # a shared copy
        return cls(network.eval(), metadata, scaler, member_directory, coefficients)

    def save(self, directory: Path) -> None:
        """Write the model. The scaler is left empty unless the network depends on it."""
        with write_model(directory, self.network, self.metadata.model_dump()) as partial_directory:
            write_json(partial_directory / "scaler.json", {} if self.normalizes else self.scaler)
            if "regression" in self.metadata.blend.weights:
                tensors = {"coefficients": self.regression_coefficients}
                (partial_directory / REGRESSION_FILE).write_bytes(save(tensors))
            if self.member_directory and "chronos" in self.metadata.blend.weights:
                (destination := partial_directory / MEMBER_DIRECTORY).mkdir()
                for name in MEMBER_FILES:
                    shutil.copyfile(self.member_directory / name, destination / name)

    @property
    def spec(self) -> WindowSpec:
        options = self.metadata.network
        return WindowSpec(options["window"], options["horizon"], self.metadata.season)

    @property
    def context_length(self) -> int:
        """The most rows of a series that a forecast reads."""
        blend = self.metadata.blend
        return get_context_length(self.spec, "chronos" in blend.weights, blend.history_weight > 0)

    @property
    def normalizes(self) -> bool:
        """Whether the network scales each window, and so takes a series in any units."""
        return self.metadata.network.get("normalize", True)

    @property
    def method(self) -> str:
        """The methods of the blend, in words."""
        name = METHOD_NAMES["chronos" if "chronos" in self.metadata.network else "transformer"]
        return format_ensemble_weights(self.metadata.blend.weights, name)

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def get_mean_and_std(self, name: str, values: np.ndarray) -> tuple[float, float]:
        """Return a series' statistics. Without `normalize`, they must be those of training."""
        if self.normalizes:
            return compute_mean_and_std(values)
        if not self.metadata.standardize:
            return 0, 1
        return self.scaler.get(name) or compute_mean_and_std(values)

    def build_panel(self, table: Table, scaling_stops: np.ndarray) -> Panel:
        """Return the panel of `table`. Each series is scaled by its rows before `scaling_stops`."""
        series = table.series
        scales = [
            self.get_mean_and_std(each.name, each.values[:stop])
            for each, stop in zip(series, scaling_stops, strict=True)
        ]
        panel = Panel([each.values for each in series], scales)
        panel.first_negative[[each.had_negative_value for each in series]] = 0
        if self.metadata.features:
            panel.features = FeaturePanel(self.metadata.features, table, self.spec.horizon)
        return panel

    def predict(self, windows: Windows, indices: np.ndarray) -> Forecast:
        """Return the forecasts of the windows at `indices`."""
        return self.combine(self.predict_candidates(windows, indices, self.metadata.blend.weights))

    def combine(self, candidates: Candidates) -> Forecast:
        """Blend `candidates`, and calibrate their intervals."""
        half_widths = candidates.blend_half_widths(self.metadata.blend)
        return Forecast(
            candidates.blend_means(self.metadata.blend),
            candidates.blend_medians(self.metadata.blend.weights),
            intervals.scale_half_widths(half_widths, self.metadata.intervals.scale),
            candidates.floor,
        )

    def predict_candidates(
        self, windows: Windows, indices: np.ndarray, methods: Collection[str]
    ) -> Candidates:
        """Run the network, the naive baselines and those other methods that are in `methods`."""
        window, horizon, season, _ = self.spec
        outputs = {"transformer": self._run_network(windows, indices)}
        if "chronos" in methods:
            length = get_context_length(self.spec, has_member=True, is_intermittent=False)
            forecast = pretrained.predict_with_chronos(self._member, windows, indices, length)
            outputs["chronos"] = pretrained.summarize_forecast(forecast)
        medians = {name: x[..., min(x.shape[2] // 2, 2)] for name, x in outputs.items()}
        means = {name: x[..., 5] for name, x in outputs.items() if x.shape[2] > 5}

        past = windows.get_past(indices, max(window, season))
        history = windows.get_past(indices, self.spec.history, filled=False)
        medians["naive"] = baselines.repeat_last(past, horizon, 1)
        medians["seasonal_naive"] = baselines.repeat_last(past, horizon, season)
        if "smoothing" in methods:
            smoothed = baselines.forecast_by_smoothing(torch.from_numpy(history), horizon, season)
            medians["smoothing"] = np.where(smoothed.isfinite(), smoothed, medians["naive"])
        if "regression" in methods:
            assert self.regression_coefficients is not None
            medians["regression"] = regression.predict_by_regression(
                self.regression_coefficients, windows, indices
            )

        if self.metadata.features:  # training has too few such windows for a network to learn this
            is_discontinued = baselines.mask_discontinued(history, season)[:, None]
            medians, means = (
                {name: np.where(is_discontinued, 0, x) for name, x in points.items()}
                for points in (medians, means)
            )

        is_signed = windows.panel.first_negative[windows.series[indices]] < windows.origins[indices]
        floor = np.where(is_signed, -np.inf, 0)[:, None]
        std = windows.get_mean_and_std(indices)[1]
        half_widths = {
            name: self._estimate_half_widths(values, past, std, floor)
            for name, values in outputs.items()
        }
        walk_widths = intervals.compute_random_walk_half_widths(past, horizon)
        half_widths["random_walk"] = walk_widths + 1e-6 * std[..., None]
        intermittent_mean = np.full_like(floor, np.nan)
        if (has_zeros := (history == 0).any(1)).any():
            rows = windows.get_past(indices[has_zeros], baselines.INTERMITTENT_ROWS, filled=False)
            intermittent_mean[has_zeros] = baselines.compute_intermittent_mean(rows)
        return Candidates(medians, means, half_widths, floor, intermittent_mean)

    @cached_property
    def _member(self) -> ChronosPredictor:
        assert self.member_directory
        return ChronosPredictor(load_chronos(self.member_directory).to(self.device), fast=self.fast)

    @cached_property
    def _chronos(self) -> ChronosPredictor:
        assert isinstance(self.network, pretrained.ChronosForecaster)
        return ChronosPredictor(self.network.chronos, fast=self.fast)

    @torch.no_grad()
    def _run_network(self, windows: Windows, indices: np.ndarray) -> np.ndarray:
        """Return the network's `[batch, horizon, outputs]`, in the user's units."""
        if isinstance(self.network, pretrained.ChronosForecaster):
            length = self.spec.window
            forecast = pretrained.predict_with_chronos(self._chronos, windows, indices, length)
            return pretrained.summarize_forecast(forecast)
        batch, (mean, std) = windows.collate(indices), windows.get_mean_and_std(indices)
        parameter = next(self.network.parameters())
        inputs: list[Any] = [batch.window.to(parameter)]
        if batch.features is not None:
            inputs.append(batch.features._make(x.to(parameter.device) for x in batch.features))
        outputs = self.network.eval()(*inputs).cpu().double().numpy()
        return outputs * std[..., None] + mean[..., None]

    def _estimate_half_widths(
        self, outputs: np.ndarray, past: np.ndarray, std: np.ndarray, floor: np.ndarray
    ) -> np.ndarray:
        min_width = 1e-6 * std[..., None]
        if outputs.shape[2] == 1:  # the errors are assumed proportional to the window's spread
            spread = past.std(1, keepdims=True) if self.normalizes else std
            return min_width + spread[..., None] * np.ones((outputs.shape[1], 4))
        half_widths = min_width + intervals.compute_half_widths(outputs)
        if self.metadata.smooths_intervals:
            return intervals.smooth_interval_widths(half_widths)
        return intervals.extend_to_floor(half_widths, outputs[..., 2], floor)
