"""Select and parse the covariate columns of a table."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from heedful.data.tables.cells import classify_column, factorize_labels, to_list
from heedful.data.tables.columns import is_identifier, resolve_columns
from heedful.data.tables.files import Sheet
from heedful.data.tables.numbers import read_numbers
from heedful.data.tables.table import Covariate, CovariateRole, TableOptions
from heedful.errors import UserError

COVARIATE_OPTIONS: dict[str, CovariateRole] = {
    "future_covariates": "future",
    "past_covariates": "past",
    "static_covariates": "static",
}
MAX_CATEGORIES = 10_000
MAX_INFERRED_CATEGORIES = 100  # a text column with more is free text, unless the user names it


def select_covariates(cells: pd.DataFrame, options: TableOptions) -> list[Covariate]:
    """Return the covariates that `options` names."""
    return [
        Covariate(name, role)
        for key, role in COVARIATE_OPTIONS.items()
        for name in resolve_columns(cells, getattr(options, key), key)
    ]


def read_covariate(
    sheet: Sheet, covariate: Covariate, options: TableOptions, notes: list[str]
) -> tuple[Covariate, np.ndarray]:
    """Return `covariate` with its categories, and each row's float32 value or category index."""
    column = sheet.cells[covariate.name]
    # data.missing=0 describes the target; in a covariate, 0 is the usual value of an indicator.
    markers = [marker for marker in to_list(options.missing) if marker not in (0, "0")]
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if column.dtype.kind == "b" or (
        not is_categorical and classify_column(column) in ("number", "blank")
    ):
        values = read_numbers(sheet, covariate.name, replace(options, missing=markers), notes)
        return covariate, values.astype(np.float32)
    codes, labels = factorize_labels(column)
    categories = sorted(set(labels) - {"", "NA", "N/A", "#N/A", "NaN", "nan", *map(str, markers)})
    if len(categories) > MAX_CATEGORIES:
        raise UserError(
            f"The covariate {covariate.name!r} has {len(categories):,} categories, and the limit "
            f"is {MAX_CATEGORIES:,}. Remove it from data.{covariate.role}_covariates."
        )
    indices = pd.Index(categories, dtype=object).get_indexer(pd.Index(labels, dtype=object))
    values = np.where(indices < 0, np.nan, indices).astype(np.float32)[codes]
    return replace(covariate, categories=tuple(categories)), values


def infer_covariates(
    sheet: Sheet,
    candidates: list[str],
    is_future_row: np.ndarray,
    series_indices: np.ndarray,
    options: TableOptions,
) -> dict[Covariate, np.ndarray]:
    """Read the `candidates` that have values in the rows after the last target value.

    Such a column is a future covariate, or a static one if it is constant within each series.
    """
    covariates = {}
    for name in candidates if is_future_row.any() else []:
        column = sheet.cells[name]
        if column[is_future_row].isna().all() or is_identifier(column):
            continue
        if classify_column(column) in ("date", "time"):
            continue
        with suppress(UserError):  # an unreadable column is reported under ignored_columns
            covariate, values = read_covariate(sheet, Covariate(name, "future"), options, [])
            is_planned = np.isfinite(values[is_future_row]).any()
            is_free_text = len(covariate.categories or ()) > MAX_INFERRED_CATEGORIES
            if not is_planned or is_free_text or np.nanmin(values) == np.nanmax(values):
                continue
            by_series = pd.Series(values).groupby(series_indices)
            if (by_series.max() > by_series.min()).any():
                covariates[covariate] = values
            elif options.static_covariates is None:
                covariates[replace(covariate, role="static")] = values
    return covariates


def find_future_rows(
    has_value: np.ndarray, series_indices: np.ndarray, times: pd.Index | None
) -> np.ndarray:
    """Return a mask of the rows after their series' last value, if most series have such rows."""
    if has_value.all():
        return ~has_value
    ranks = np.arange(len(has_value)) if times is None else pd.factorize(times, sort=True)[0]
    last_ranks = np.full(series_indices.max() + 1, -1)
    np.maximum.at(last_ranks, series_indices[has_value], ranks[has_value])
    is_future = ranks > last_ranks[series_indices]
    return is_future & (len(np.unique(series_indices[is_future])) > len(last_ranks) / 2)
