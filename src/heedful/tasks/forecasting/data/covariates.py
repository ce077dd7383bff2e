"""Check that a table's future covariates cover a horizon."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from heedful.data.tables import Covariate, Series, Table
from heedful.data.tables.covariates import COVARIATE_OPTIONS
from heedful.data.tables.table import fit_length
from heedful.errors import UserError
from heedful.tasks.forecasting.data.alignment import format_step


def find_missing_steps(series: Series, name: str, horizon: int, allows_blank: bool) -> np.ndarray:
    """Return the steps of the horizon, from 0, at which the covariate `name` has no value."""
    planned = series.covariates[name][len(series.values) :]
    if allows_blank:  # an empty cell is a value, but a row is still needed
        return np.arange(len(planned), horizon)
    return np.flatnonzero(np.isnan(fit_length(planned, horizon)))


def check_future_covariates(table: Table, horizon: int, sparse_names: Collection[str]) -> None:
    """Raise `UserError` unless each future covariate has `horizon` values after each series."""
    for name in (covariate.name for covariate in table.covariates if covariate.role == "future"):
        for series in table.series:
            if len(steps := find_missing_steps(series, name, horizon, name in sparse_names)):
                step = format_step(table.get_future_steps(series, horizon)[steps[0]])
                raise UserError(
                    f"The future covariate {name!r} has no value for {step} in the series "
                    f"{series.name!r}. Give a table with a row for each of the {horizon} steps to "
                    "forecast, with the covariates filled in and the target empty."
                )


def find_short_covariates(table: Table, series: list[Series], horizon: int) -> list[Covariate]:
    """Return the future covariates whose rows end before the horizon in most of `series`."""
    return [
        covariate
        for covariate in table.covariates
        if covariate.role == "future"
        if np.mean([len(find_missing_steps(x, covariate.name, horizon, True)) > 0 for x in series])
        >= 0.5
    ]


def drop_covariates(table: Table, names: list[str], reason: str) -> Table:
    """Return `table` without the covariates `names`, and with a note that gives `reason`."""
    if not names:
        return table
    covariates = [covariate for covariate in table.covariates if covariate.name not in names]
    selections = {
        key: [covariate.name for covariate in covariates if covariate.role == role]
        for key, role in COVARIATE_OPTIONS.items()
    }
    reading = {k: v for k, v in (table.reading | selections).items() if selections.get(k, True)}
    reading["ignored_columns"] = [*reading.get("ignored_columns", []), *names]
    reading["notes"] = [*reading["notes"], f"Ignored {', '.join(map(repr, names))}: {reason}."]
    series = [
        replace(
            each,
            covariates={k: v for k, v in each.covariates.items() if k not in names},
            static_covariates={k: v for k, v in each.static_covariates.items() if k not in names},
        )
        for each in table.series
    ]
    options = replace(table.options, **selections)  # type: ignore[arg-type]
    return replace(table, series=series, options=options, reading=reading, covariates=covariates)
