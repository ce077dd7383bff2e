"""The defaults of the `data.*` keys that depend on the table."""

import math

import numpy as np

from heedful.data.tables import Table
from heedful.data.tables.calendars import DAY
from heedful.errors import UserError
from heedful.tasks.forecasting.data import ett
from heedful.tasks.forecasting.data.config import EttConfig, SeriesConfig, TableConfig
from heedful.tasks.forecasting.data.windows import get_coprime

MAX_SCORED_WINDOWS = 5000  # in a split, unless the table has more series than that
MAX_CHRONOS_WINDOWS = 200
MAX_DEFAULT_WINDOW = 4096
MAX_VALIDATION_HORIZONS = 100  # more validation rows would only make the tested model out of date


def choose_stride(
    row_count: int, series_count: int, horizon: int, season: int, uses_chronos: bool
) -> int:
    """Return the rows between scored origins, for `row_count` scored rows in each series."""
    origin_count = max(row_count - horizon, 1) * series_count
    max_windows = MAX_CHRONOS_WINDOWS if uses_chronos else MAX_SCORED_WINDOWS
    stride = math.ceil(origin_count / min(max_windows, 10**7 // horizon))
    return get_coprime(stride, season)


def choose_window(config: SeriesConfig, table: Table, training_rows: int) -> int:
    """Return the rows that the network reads: a whole number of `config.season`."""
    horizon, season = config.horizon, config.season
    assert horizon and season
    if table.calendar is not None and table.calendar.step < DAY:
        horizon_count, season_count = 4, 8  # eight days include the same weekday
    elif not isinstance(config, TableConfig):
        horizon_count, season_count = 6, 6
    elif season in (4, 12):  # a network memorizes longer spans of quarters or months
        horizon_count, season_count = 2, 4
    else:
        horizon_count, season_count = 4, 6
    window = max(horizon_count * horizon, season_count * season, min(training_rows // 10, 128), 32)
    window = min(window, training_rows // 2, MAX_DEFAULT_WINDOW)
    return max(1, round(window / season)) * season


def resolve_data_config[C: SeriesConfig](config: C, table: Table, uses_chronos: bool = False) -> C:
    """Return a copy of `config` in which each null key has a value that suits `table`."""
    config, horizon = config.model_copy(deep=True), config.horizon
    assert horizon
    lengths = np.array([len(series.values) for series in table.series])
    min_length = max(2 * horizon, 10)
    if lengths.max() < min_length:
        raise UserError(
            f"data.horizon={horizon} needs a series of at least {min_length} rows, and the longest "
            f"has {lengths.max()}. Give more rows, or a shorter horizon."
        )
    row_count = int(np.median(lengths[lengths >= min_length]))

    def count_held_out_rows(percent: int) -> int:
        """Return a whole number of horizons, but at most a fifth of the rows."""
        if isinstance(config, EttConfig):
            return ett.SPLIT_DAYS * table.season
        return min(horizon * max(1, round(row_count * percent / 100 / horizon)), row_count // 5)

    config.test_rows = config.test_rows or count_held_out_rows(10)
    validation_rows = count_held_out_rows(15)
    if isinstance(config, TableConfig):
        validation_rows = min(validation_rows, max(MAX_VALIDATION_HORIZONS * horizon, 2000))
    config.validation_rows = config.validation_rows or validation_rows
    training_rows = max(row_count - config.test_rows - config.validation_rows, 2)
    season = config.season = config.season or (table.season if table.season < training_rows else 1)
    config.set_defaults(
        window=choose_window(config, table, training_rows),
        stride=choose_stride(config.validation_rows, len(lengths), horizon, season, uses_chronos),
        batch_size=64 if lengths.sum() < 100_000 else 128,
    )
    return config
