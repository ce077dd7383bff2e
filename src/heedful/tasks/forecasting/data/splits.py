"""Split series by time.

    | training | validation | test |

The splits are measured back from the common end or, without one, from each series' own end. A
window may read rows of an earlier split, but its targets lie in its own.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from heedful.data.tables import Series
from heedful.errors import UserError
from heedful.tasks.forecasting.data.alignment import Alignment
from heedful.tasks.forecasting.data.config import SeriesConfig
from heedful.tasks.forecasting.data.windows import (
    Panel,
    Scaler,
    Windows,
    WindowSpec,
    compute_mean_and_std,
)

MIN_VALIDATION_VALUES = 1000
# By series name: the number of rows that a model has been fitted on, and the date of the last.
Cutoffs = dict[str, tuple[int, str | None]]


def count_fitted_rows(series: Series, cutoff: tuple[int, str | None]) -> int:
    """Count the rows of `series` that lie at or before `cutoff`."""
    row_count, date = cutoff
    if date and series.times is not None:
        return int((series.times.tz_localize(None) <= pd.Timestamp(date)).sum())
    return row_count


@dataclass
class Splits:
    series: list[Series]  # those that are long enough to be split
    scaler: Scaler
    train: Windows
    validation: Windows
    test: Windows

    def get_cutoffs(self, all_series: list[Series]) -> Cutoffs:
        """Return the end of each series' validation rows or, if it was not split, its own end."""
        stops = {x.name: int(n) for x, n in zip(self.series, self.validation.stops, strict=True)}
        cutoffs: Cutoffs = {}
        for series in all_series:
            stop = stops.get(series.name, len(series.values))
            date = None if series.times is None else str(series.times[stop - 1].tz_localize(None))
            cutoffs[series.name] = stop, date
        return cutoffs


def split_series(alignment: Alignment, config: SeriesConfig, refit: bool = False) -> Splits:
    """Split the series as the resolved `config` says. With `refit`, all rows are training rows."""
    assert config.window and config.horizon and config.season and config.stride
    assert config.validation_rows and config.test_rows
    spec = WindowSpec(config.window, config.horizon, config.season)
    validation_rows, test_rows = (0, 0) if refit else (config.validation_rows, config.test_rows)
    allows_partial = config.kind == "table"  # a window may extend beyond either end of its split
    min_training_rows = 2 if allows_partial else spec.window + spec.horizon

    lengths = np.array([len(series.values) for series in alignment.table.series])
    test_stops = lengths if refit else lengths + alignment.end_offsets
    is_usable = np.minimum(test_stops - test_rows - validation_rows, lengths) >= min_training_rows
    if not is_usable.any():
        raise UserError(
            f"No series has the {validation_rows + test_rows + min_training_rows:,} rows that "
            "these settings need. Give more rows, or lower data.window, data.horizon, "
            "data.validation_rows or data.test_rows."
        )
    series = [alignment.table.series[index] for index in np.flatnonzero(is_usable)]
    test_stops, lengths = test_stops[is_usable], lengths[is_usable]
    validation_stops = test_stops - test_rows
    validation_starts = validation_stops - validation_rows
    train_stops = np.minimum(validation_starts, lengths)
    scaler = {
        each.name: compute_mean_and_std(each.values[:stop]) if config.standardize else (0.0, 1.0)
        for each, stop in zip(series, train_stops, strict=True)
    }
    panel = Panel([each.values for each in series], list(scaler.values()))

    train_spec = spec._replace(batch_size=config.batch_size)
    if allows_partial:
        train_starts = np.maximum(np.minimum(spec.window, train_stops) // 2, 1)
        train = Windows.from_range(panel, train_starts, train_stops, train_spec)
    else:
        train_starts = np.full_like(train_stops, spec.window)
        train = Windows.from_range(panel, train_starts, train_stops, train_spec, spec.horizon)

    def build_windows(starts: np.ndarray, stops: np.ndarray, min_steps: int) -> Windows:
        min_steps = max(min(spec.horizon, min_steps), 1)
        return Windows.from_range(panel, starts, stops, spec, min_steps, config.stride or 1)

    # A short validation split would hold one whole horizon or none, so partial ones count too.
    is_short = allows_partial and validation_rows * len(series) < MIN_VALIDATION_VALUES
    min_steps = validation_rows // 2 if is_short else validation_rows
    validation = build_windows(validation_starts, validation_stops, min_steps)
    test = build_windows(validation_stops, test_stops, test_rows)
    for name, windows in {"training": train, "validation": validation, "test": test}.items():
        if not len(windows) and (windows is train or not refit):
            raise UserError(
                f"The {name} rows have no values. Remove the empty rows, or move the split with "
                "data.validation_rows and data.test_rows."
            )
    return Splits(series, scaler, train, validation, test)
