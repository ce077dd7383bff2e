"""Score a trained forecaster on rows that it was not fitted on."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from heedful.config.schema import Config
from heedful.data.tables import Series, Table
from heedful.errors import UserError
from heedful.tasks.forecasting.backtest import Backtest
from heedful.tasks.forecasting.data import sines
from heedful.tasks.forecasting.data.alignment import align_series, format_step
from heedful.tasks.forecasting.data.config import SeriesConfig, SineConfig, TableConfig
from heedful.tasks.forecasting.data.defaults import choose_stride
from heedful.tasks.forecasting.data.sources import TABLE_OPTION_NAMES, read
from heedful.tasks.forecasting.data.splits import Cutoffs, count_fitted_rows
from heedful.tasks.forecasting.data.windows import Windows
from heedful.tasks.forecasting.model import BlendedModel
from heedful.tasks.loading import load


def score_backtest(
    backtest: Backtest, split: str, data: SeriesConfig
) -> tuple[dict[str, float], pd.DataFrame]:
    """Return the metrics of `backtest`, with `split` as their prefix, and each series' scores."""
    scores, by_series = backtest.compute_scores(data.scored_standardized)
    if isinstance(data, SineConfig):
        scores["noise_floor"] = sines.compute_noise_floor(data, backtest.windows)
    return {f"{split}/{name}": value for name, value in scores.items()}, by_series


def evaluate(
    run: Path, config: Config, overridden_keys: Collection[str], trust: bool
) -> dict[str, Any]:
    """Score `model/` on the rows after its training data or, without any, repeat the backtest."""
    predictor, data = load(run, trust, "forecaster"), config.data
    assert isinstance(data, SeriesConfig)
    for key in ("window", "horizon", "season"):
        if getattr(data, key) not in (None, value := getattr(predictor.model.spec, key)):
            raise UserError(f"This model has data.{key}={value}. For another, train a new one.")
    overridden = {
        key: value for key, value in data.model_dump().items() if f"data.{key}" in overridden_keys
    }
    if isinstance(data, TableConfig):
        options = {key: overridden[key] for key in overridden.keys() & TABLE_OPTION_NAMES}
        table = predictor.read_table(data.file, **options)
    else:
        table = read(data)[0]

    model, directory = predictor.model, "model"
    stride = overridden.get("stride") if "file" in overridden else data.stride
    backtest = _build_backtest(model, table, data, stride, overridden.get("test_rows"))
    if not len(backtest.windows) and (run / "backtest").is_dir():
        model, directory = load(run / "backtest", trust, "forecaster").model, "backtest"
        backtest = _build_backtest(model, table, data, stride, overridden.get("test_rows"))
    if not len(windows := backtest.windows):
        raise UserError(
            "The model was trained on all of these rows, so a score on them would mean nothing. "
            "Give later rows or, if this is another series, give it another name."
        )
    first_origins = windows.get_first_origins()
    spans = [
        backtest.series[index].steps[first_origins[index] : windows.stops[index]]
        for index in np.unique(windows.series)
    ]
    return {
        "model": directory,
        "method": model.method,
        "first_time": format_step(min(span[0] for span in spans)),
        "last_time": format_step(max(span[-1] for span in spans)),
        **score_backtest(backtest, "test", data)[0],
    }


def _find_first_origins(
    series: list[Series], cutoffs: Cutoffs, test_starts: np.ndarray, window: int
) -> np.ndarray:
    """Return the first row of each series that may be scored."""
    dates = [cutoffs[each.name][1] for each in series if each.name in cutoffs]
    last_date = max(filter(None, dates), default=None)
    first_origins = test_starts.copy()  # for a series that has nothing to do with the training data
    for index, each in enumerate(series):
        if each.name in cutoffs or last_date:
            fitted_count = count_fitted_rows(each, cutoffs.get(each.name, (0, last_date)))
            # If all rows are new, the first ones serve as history.
            first_origins[index] = fitted_count or max(min(window, len(each.values) // 2), 1)
    return first_origins


def _build_backtest(
    model: BlendedModel, table: Table, data: SeriesConfig, stride: int | None, max_rows: int | None
) -> Backtest:
    """Return the backtest on the rows of `table` after the model's cutoffs, at most `max_rows`."""
    spec = model.spec
    alignment = align_series(table, model.metadata.common_end, spec.horizon)
    series = alignment.table.series
    lengths = np.array([len(each.values) for each in series])
    stops = lengths + np.maximum(alignment.end_offsets, 0)
    test_rows = max_rows or max(spec.horizon, int(np.median(lengths)) // 10)
    test_starts = np.maximum(stops - test_rows, 2)
    starts = _find_first_origins(series, model.metadata.training_cutoffs, test_starts, spec.window)
    starts = np.where(starts < lengths, starts, stops)
    if max_rows:
        starts = np.maximum(starts, test_starts)
    uses_chronos = "chronos" in {*model.metadata.network, *model.metadata.blend.weights}
    row_count = max(int((stops - starts).max()), 1)
    stride = stride or choose_stride(
        row_count, len(series), spec.horizon, spec.season, uses_chronos
    )
    panel = model.build_panel(
        alignment.table, np.maximum(starts - (data.validation_rows or 0), spec.window)
    )
    min_steps = min(row_count, spec.horizon)
    windows = Windows.from_range(panel, starts, stops, spec, min_steps, stride)
    return Backtest(model, windows, series, model.metadata.blend.weights)
