"""The context of a forecast: the latest rows of each series, and its planned future rows.

A run keeps it beside `model/`, so that the run forecasts without a file while the model holds no
rows of the data.
"""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from heedful.data.tables import Covariate, Series, Table
from heedful.data.tables.table import fit_length
from heedful.files import write_atomically
from heedful.storage.models import wrap_read_errors
from heedful.storage.runs import CONFIG
from heedful.tasks.forecasting.metadata import ForecasterMetadata

CONTEXT_FILE = "context.parquet"
OLD_CONTEXT_FILE = "ending.parquet"  # inside `model/`, in formats 1 and 2


def truncate_table(table: Table, row_count: int) -> Table:
    """Return the last `row_count` rows of each series. A leading gap is filled from before it."""
    truncated = []
    for series in table.series:
        start = max(len(series.values) - row_count, 0)
        tail = series.select_steps(start, len(series.values))
        if np.isnan(tail.values[0]):
            earlier = series.values[:start]
            tail = replace(tail, values=np.append(earlier[~np.isnan(earlier)][-1], tail.values[1:]))
        truncated.append(tail)
    return replace(table, series=truncated)


def build_long_frame(table: Table, future_count: int = 0) -> pd.DataFrame:
    """Return `series`, `time` and `value` for each row, and for `future_count` or more steps."""
    times, lengths = [], []
    for series, future in zip(table.series, table.list_future_steps(future_count), strict=True):
        if future_count and series.future_times is not None:
            future = max(future, series.future_times, key=len)
        times += [series.steps, future]
        lengths.append(len(series.values) + len(future))
    codes = np.arange(len(lengths), dtype=np.int32).repeat(lengths)
    names = pd.Index([series.name for series in table.series])
    values = [fit_length(x.values, n) for x, n in zip(table.series, lengths, strict=True)]
    return pd.DataFrame(
        {
            "series": pd.Categorical.from_codes(codes, names),
            "time": times[0].append(times[1:]),
            "value": np.concatenate(values),
        }
    )


def save_context(table: Table, run_directory: Path) -> None:
    """Write `table` as one long frame. What is constant in a series is in the frame's `attrs`."""
    frame = build_long_frame(table, future_count=1)
    lengths = np.bincount(frame["series"].cat.codes).tolist()
    for name in table.series[0].covariates:
        frame[f"covariate:{name}"] = np.concatenate(
            [fit_length(x.covariates[name], n) for x, n in zip(table.series, lengths, strict=True)]
        )
    frame.attrs = {
        "covariates": [[x.name, x.role, x.categories] for x in table.covariates],
        "series": [
            [len(x.values), x.had_negative_value, x.keys, x.static_covariates] for x in table.series
        ],
    }
    with write_atomically(run_directory / CONTEXT_FILE) as partial_path:
        frame.to_parquet(partial_path)


def find_context(model_directory: Path) -> Path | None:
    """Return the context file of a model, or None if the model is a copy without its run."""
    directory = model_directory.resolve()
    paths = [  # the model is `RUN/model`, or one that `checkpoint.keep` saved
        run_directory / CONTEXT_FILE
        for run_directory in directory.parents[:3]
        if (run_directory / CONFIG).is_file()
        if directory.relative_to(run_directory).parts[0] in ("model", "checkpoints")
    ]
    return next((x for x in [*paths, model_directory / OLD_CONTEXT_FILE] if x.is_file()), None)


def load_context(path: Path, metadata: ForecasterMetadata) -> Table:
    """Read the result of `save_context`, or the context of a model in format 1 or 2."""
    with wrap_read_errors(path):
        frame = pd.read_parquet(path)
        attributes, frame.attrs = frame.attrs, {}
        codes, steps = frame["series"].cat.codes.to_numpy(), pd.Index(frame["time"])
        bounds = list(pairwise([0, *np.flatnonzero(np.diff(codes)) + 1, len(codes)]))
        entries = attributes.get("series") or [
            [stop - start - metadata.network["horizon"], bool(frame["signed"].iloc[start]), {}, {}]
            for start, stop in bounds
        ]
        covariates = [
            Covariate(name, role, None if labels is None else tuple(labels))
            for name, role, labels in attributes.get("covariates", [])
        ]
        columns = {
            x.name: frame[f"covariate:{x.name}"].to_numpy()
            for x in covariates
            if x.role != "static"
        }
        names, values, all_series = frame["series"].cat.categories, frame["value"].to_numpy(), []
        for (start, stop), (length, is_signed, keys, static) in zip(bounds, entries, strict=True):
            series = Series(
                names[int(codes[start])],
                values[start : start + length],
                None,
                keys=keys,
                covariates={name: column[start:stop] for name, column in columns.items()},
                static_covariates=static,
                had_negative_value=is_signed,
            )
            if isinstance(steps, pd.DatetimeIndex):
                series.times = steps[start : start + length]
                series.future_times = steps[start + length : stop]
            else:
                series.first_number = steps[start]
                series.number_increment = (steps[stop - 1] - steps[start]) / (stop - 1 - start)
            all_series.append(series)
    calendar = metadata.get_calendar()
    frequency = calendar.frequency if calendar else None
    return Table(all_series, frequency, metadata.season, metadata.table, {}, calendar, covariates)
