"""A forecaster's section: each series' history, backtest and forecast, encoded compactly."""

from typing import Any

import numpy as np
import pandas as pd

from heedful.console import log
from heedful.errors import UserError
from heedful.experiments.html_report.page import Page, to_json_numbers
from heedful.experiments.predictions import parse_times, read_backtest
from heedful.spreadsheets import escape_formula
from heedful.storage.runs import Run
from heedful.tasks.forecasting.context import build_long_frame
from heedful.tasks.loading import load

# Each part of a series' chart, and its columns.
_COLUMNS = {
    "actual": ["actual"],
    "backtest": ["forecast", "lower_80", "upper_80"],
    "forecast": ["forecast", "lower_80", "upper_80", "lower_95", "upper_95"],
}
_MAX_VALUES = 3_500_000  # of all series together; a value takes about two bytes of the file
_MAX_PAST_POINTS = 1000  # of one series
_MAX_PRECISE_SERIES = 500  # with more series than this, values keep fewer digits


def _to_local_time(frame: pd.DataFrame) -> pd.DataFrame:
    is_dated = frame["time"].dtype.kind == "M"
    return frame.assign(time=frame["time"].dt.tz_localize(None)) if is_dated else frame


def _index_series(frame: pd.DataFrame, names: pd.Index) -> pd.DataFrame:
    """Replace each series' name by its index in `names`, and drop the other series."""
    categorical = frame["series"].astype("category").cat
    indices = names.get_indexer(categorical.categories.astype(str))[categorical.codes]
    return frame.assign(series=indices)[indices >= 0]


def _read_backtest(page: Page, run: Run, names: pd.Index) -> pd.DataFrame | None:
    try:
        backtest = read_backtest(run)
    except UserError as error:
        page.variables["notes"].append(note := f"The backtest is omitted. {error}")
        log.warning(note)
        return None
    backtest = backtest.assign(**{key: parse_times(backtest[key]) for key in ("origin", "time")})
    return _index_series(backtest, names.map(escape_formula))  # the names as they are in the file


def _keep_latest(frame: pd.DataFrame, point_count: int) -> pd.DataFrame:
    """Keep each series' last `point_count` times, and of equal times the first row."""
    frame = frame.drop_duplicates(["series", "time"]).sort_values(["series", "time"])
    return frame.groupby("series").tail(point_count)


def _choose_decimals(forecast: pd.DataFrame, series_count: int) -> np.ndarray:
    """Return each series' decimal places: a few digits of the range of its 95% intervals."""
    groups = forecast.groupby("series")
    high, low = groups["upper_95"].max().to_numpy(), groups["lower_95"].min().to_numpy()
    ranges = np.fmax(high - low, 1e-4 * np.abs(high))
    exponents = np.floor(np.log10(np.where(np.isfinite(ranges) & (ranges > 0), ranges, 1)))
    return np.clip((3 if series_count <= _MAX_PRECISE_SERIES else 2) - exponents, 0, 15).astype(int)


def _encode_part(
    frame: pd.DataFrame, columns: list[str], times: pd.Index, decimals: np.ndarray
) -> dict[str, Any]:
    """Encode a frame that is sorted by series as lists of small integers, which compress well.

    `offsets` delimits each series' rows. The running sum of `timeSteps` indexes `times`. A value is
    multiplied by 10 to the power of its series' `decimals`.
    """
    series = frame["series"].to_numpy()
    scaled = (frame[columns].mul(10.0 ** decimals[series], axis=0)).round()
    return {
        "offsets": np.searchsorted(series, np.arange(len(decimals) + 1)).tolist(),
        "timeSteps": np.diff(times.get_indexer(pd.Index(frame["time"])), prepend=0).tolist(),
        "columns": {name: _to_json_integers(scaled[name].to_numpy()) for name in columns},
    }


def _to_json_integers(values: np.ndarray) -> list[Any]:
    if (np.abs(values) < 2**53).all():
        return values.astype(int).tolist()
    return to_json_numbers(values)  # a value is missing or very large


def add_series(page: Page, run: Run, trust: bool) -> None:
    """Add the data for the series browser. The past is shortened to fit `_MAX_VALUES`."""
    predictor = load(run, trust)
    context = predictor.read_context()
    forecast = _to_local_time(predictor.forecast_table(context))
    history = _to_local_time(build_long_frame(context)).rename(columns={"value": "actual"})
    names = pd.Index(forecast["series"].astype(str).unique())
    forecast = _index_series(forecast, names).sort_values("series", kind="stable")
    history = _index_series(history, names)[["series", "time", "actual"]]

    # Half of a series' remaining values go to its history, and half to its backtest.
    past_value_count = (_MAX_VALUES - len(_COLUMNS["forecast"]) * len(forecast)) // len(names) // 2
    point_count = int(np.clip(past_value_count, 12, _MAX_PAST_POINTS))
    parts, errors = {"forecast": forecast}, pd.Series(dtype=float)
    if (backtest := _read_backtest(page, run, names)) is not None:
        errors = (backtest["median"] - backtest["actual"]).abs().groupby(backtest["series"]).mean()
        backtest_count = int(np.clip(past_value_count // 3, 4, _MAX_PAST_POINTS))
        backtest = _keep_latest(backtest.sort_values("origin", kind="stable"), backtest_count)
        parts["backtest"], history = backtest, pd.concat([history, backtest[history.columns]])
    parts["actual"] = _keep_latest(history, point_count)

    times = pd.Index(pd.concat([part["time"] for part in parts.values()]).unique()).sort_values()
    decimals = _choose_decimals(forecast, len(names))
    page.script_data["series"] = {
        "names": names.tolist(),
        "times": (times.astype(str) if times.dtype.kind == "M" else times).tolist(),
        "decimals": decimals.tolist(),
        "totals": to_json_numbers(forecast.groupby("series")["forecast"].sum()),
        "errors": to_json_numbers(errors.reindex(range(len(names)))),
        "parts": {k: _encode_part(v, _COLUMNS[k], times, decimals) for k, v in parts.items()},
    }
    page.variables |= {
        "series_count": len(names),
        "method": predictor.method,
        "has_backtest": backtest is not None,
    }
