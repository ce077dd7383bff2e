"""The inputs of a network besides the target: covariates and calendar features, for each step."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pydantic import BaseModel

from heedful.data.tables import Covariate, Series, Table
from heedful.data.tables.table import CovariateRole, collect_steps, fit_length
from heedful.errors import UserError
from heedful.tasks.forecasting.data.calendar_features import CalendarFeatures

MAX_STANDARDIZED_VALUE = 8
MIN_LEVEL_RATIO = 3  # between series, from which a positive covariate is read in logarithms


class EncodedCovariate(BaseModel):
    """A covariate, and its encoding, which is fitted on the training rows."""

    name: str
    role: CovariateRole
    categories: list[str] | None = None
    is_sparse: bool = False  # most cells are empty, which then means 0 or no category
    log_floor: float | None = None  # if set, values are clipped to it and read in logarithms
    mean: float = 0
    std: float = 1
    within_std: float = 1  # within a series, in units of `std`

    @classmethod
    def fit(cls, covariate: Covariate, arrays: Sequence[np.ndarray]) -> EncodedCovariate:
        """Fit the encoding on the training values of each series."""
        encoded = cls(name=covariate.name, role=covariate.role)
        blank_count = sum(np.isnan(x).sum() for x in arrays)
        is_mostly_blank = bool(blank_count > sum(map(len, arrays)) / 2)
        encoded.is_sparse = is_mostly_blank and covariate.role == "future"
        arrays = [known for x in arrays if len(known := x[~np.isnan(x)].astype(float))]
        if covariate.categories is not None:
            encoded.categories = list(covariate.categories)
        elif arrays and encoded.is_sparse:
            encoded.std = float(np.abs(np.concatenate(arrays)).mean()) / 2 or 1.0
        elif arrays:
            levels, minimum = [x.mean() for x in arrays], min(x.min() for x in arrays)
            if minimum > 0 and max(levels) > MIN_LEVEL_RATIO * min(levels):
                encoded.log_floor, arrays = float(minimum / 2), [np.log(x) for x in arrays]
            means, variances = np.array([(x.mean(), x.var()) for x in arrays]).T
            encoded.mean = float(means.mean())
            encoded.std = float(np.sqrt(variances.mean() + means.var())) or 1.0
            encoded.within_std = float(np.sqrt(variances.mean()) / encoded.std) or 1.0
        return encoded

    def encode(self, values: np.ndarray, source: Covariate) -> np.ndarray:
        """Return standardized numbers or, for categories, indices with -1 for an unknown one."""
        if self.categories is not None:
            labels = source.categories
            if labels is None:  # in this table, every label looks like a number
                values, numbers = pd.factorize(values)
                labels = tuple(f"{number:g}" for number in numbers)
            indices = pd.Index(self.categories, dtype=object).get_indexer(
                pd.Index(labels, dtype=object)
            )
            return np.append(indices, -1)[np.nan_to_num(values, nan=-1).astype(int)]
        if source.categories:
            raise UserError(
                f"The covariate {self.name!r} held numbers in training, and here it holds text "
                f"such as {source.categories[-1]!r}."
            )
        if self.is_sparse:
            values = np.nan_to_num(values)
        if self.log_floor:
            values = np.log(np.maximum(values, self.log_floor))
        return ((values - self.mean) / self.std).astype(np.float32)


class FeatureSpec(BaseModel):
    """All features of a model."""

    covariates: list[EncodedCovariate] = []
    calendar: CalendarFeatures = CalendarFeatures()

    @classmethod
    def fit(cls, table: Table, stops: np.ndarray, calendar: CalendarFeatures) -> FeatureSpec:
        """Fit the encodings on the rows of each series before its element of `stops`."""
        covariates = [
            EncodedCovariate.fit(
                covariate,
                [get_values(x, covariate, n) for x, n in zip(table.series, stops, strict=True)],
            )
            for covariate in sorted(table.covariates, key=lambda covariate: covariate.name)
        ]
        return cls(covariates=covariates, calendar=calendar)

    @property
    def numeric(self) -> list[EncodedCovariate]:
        return [covariate for covariate in self.covariates if covariate.categories is None]

    @property
    def categorical(self) -> list[EncodedCovariate]:
        return [covariate for covariate in self.covariates if covariate.categories is not None]

    @property
    def sparse_names(self) -> set[str]:
        return {covariate.name for covariate in self.covariates if covariate.is_sparse}

    def get_network_options(self) -> dict[str, int]:
        """Return the sizes of the feature tensors, as keyword arguments of the network."""
        label_count = sum(len(covariate.categories or ()) for covariate in self.categorical)
        return {
            "covariate_count": len(self.numeric),
            "numeric_count": 2 * len(self.numeric) + self.calendar.numeric_count,
            "category_count": self.calendar.category_count + label_count,
        }


def get_values(series: Series, covariate: Covariate, length: int) -> np.ndarray:
    """Return the first `length` values of `covariate` in `series`, padded with NaN."""
    if covariate.role == "static":
        return np.full(length, series.static_covariates[covariate.name], np.float32)
    return fit_length(series.covariates[covariate.name], length)


class FeaturePanel:
    """The encoded features of many series, each followed by `future_count` more steps."""

    def __init__(self, spec: FeatureSpec, table: Table, future_count: int) -> None:
        self.spec = spec
        lengths = np.array([len(series.values) for series in table.series]) + future_count
        self.starts = lengths.cumsum() - lengths
        sources = {covariate.name: covariate for covariate in table.covariates}
        self.columns: dict[str, np.ndarray] = {}
        for covariate in spec.covariates:
            if (source := sources.get(covariate.name)) is None:
                raise UserError(f"The model needs the covariate {covariate.name!r}.")
            parts = [
                get_values(x, source, int(n)) for x, n in zip(table.series, lengths, strict=True)
            ]
            self.columns[covariate.name] = covariate.encode(np.concatenate(parts), source)

        # The calendar features are computed once for each distinct date.
        self.time_indices = np.zeros(lengths.sum(), np.int32)
        self.calendar_numbers = np.zeros((1, spec.calendar.numeric_count), np.float32)
        self.calendar_categories = np.zeros((1, 0), np.int32)
        if table.calendar is not None and spec.calendar.names:
            futures = table.list_future_steps(future_count)
            steps = [x for s, f in zip(table.series, futures, strict=True) for x in (s.steps, f)]
            times = pd.DatetimeIndex(collect_steps(steps))
            self.time_indices = np.concatenate([times.searchsorted(x) for x in steps], dtype="i4")
            self.calendar_numbers, self.calendar_categories = spec.calendar.encode(times)

    def gather(
        self, series: np.ndarray, past_rows: np.ndarray, future_rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `[batch, steps, columns]` numbers and category indices, for the rows of windows.

        The numbers start with each numeric covariate relative to its mean over `past_rows`, then
        come its standardized values. A gap takes that mean, as does a past covariate's future.
        """
        rows = np.concatenate([past_rows, future_rows], axis=1) + self.starts[series, None]
        window, time_indices = past_rows.shape[1], self.time_indices[rows]
        relative, absolute = [], []
        for covariate in self.spec.numeric:
            values = self.columns[covariate.name][rows]
            if covariate.role == "past":
                values[:, window:] = np.nan
            is_known = ~np.isnan(values)
            sums = values[:, :window].sum(1, where=is_known[:, :window], keepdims=True)
            mean = sums / is_known[:, :window].sum(1, dtype="f4", keepdims=True).clip(1)
            values = np.where(is_known, values, mean)
            relative.append((values - mean) / covariate.within_std)
            absolute.append(values)
        numbers = np.dstack([*relative, *absolute, self.calendar_numbers[time_indices]])

        columns = [self.calendar_categories[time_indices]]
        first_index = 1 + self.spec.calendar.category_count
        for covariate in self.spec.categorical:
            indices = self.columns[covariate.name][rows]
            if covariate.role == "past":
                indices[:, window:] = -1
            columns.append(np.where(indices < 0, 0, first_index + indices).astype(np.int32))
            first_index += len(covariate.categories or ())
        return numbers.clip(-MAX_STANDARDIZED_VALUE, MAX_STANDARDIZED_VALUE), np.dstack(columns)
