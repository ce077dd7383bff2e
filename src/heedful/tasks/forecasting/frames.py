"""Forecasts as data frames, with the columns that users see."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from heedful.data.tables import Series
from heedful.tasks.forecasting.intervals import LEVELS, Forecast

SIGNIFICANT_DIGITS = 6
WIDTH_DIGITS = 3  # of the 95% interval's width, for a series that varies little around its level
RESERVED_COLUMNS = ("origin", "time", "series", "actual")


def build_forecast_frame(
    forecast: Forecast,
    series: Sequence[Series],
    series_indices: np.ndarray,
    quantiles: Mapping[float, np.ndarray] | None = None,
) -> pd.DataFrame:
    """Return a row for each step of `forecast`, whose windows belong to `series[series_indices]`.

    The columns are `series`, `forecast`, `median`, the bounds, `quantiles` and the series' keys.
    """
    columns = {"forecast": forecast.mean, "median": forecast.get_quantile(0.5)}
    for level in LEVELS:
        columns[f"lower_{level}"], columns[f"upper_{level}"] = forecast.get_bounds(level)
    columns |= {f"quantile_{level:g}": values for level, values in (quantiles or {}).items()}
    frame = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    labels = pd.DataFrame([each.keys | {"series": each.name} for each in series], dtype="str")
    labels = labels.iloc[series_indices.repeat(forecast.mean.shape[1])].reset_index(drop=True)
    keys = labels.drop(columns=[*RESERVED_COLUMNS, *columns], errors="ignore")
    return pd.concat([labels["series"], frame, keys], axis=1)


def round_forecasts(frame: pd.DataFrame) -> pd.DataFrame:
    """Round the forecast columns to the same number of decimal places within each series."""
    groups = frame.assign(
        magnitude=np.maximum(frame["lower_95"].abs(), frame["upper_95"].abs()),
        width=frame["upper_95"] - frame["lower_95"],
    ).groupby("series", sort=False)
    magnitude, width = (groups[name].transform("max").to_numpy() for name in ("magnitude", "width"))
    resolution = np.minimum(
        magnitude / 10 ** (SIGNIFICANT_DIGITS - 1),
        np.where(width > 0, width, np.inf) / 10 ** (WIDTH_DIGITS - 1),
    )
    factors = 10.0 ** -np.floor(np.log10(np.clip(resolution, 1e-22, 1)))
    names = frame.select_dtypes(float).columns.difference(list(RESERVED_COLUMNS), sort=False)
    return frame.assign(**{name: (frame[name] * factors).round() / factors + 0 for name in names})
