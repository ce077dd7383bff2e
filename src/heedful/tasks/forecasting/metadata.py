"""The schema of a forecaster's `model.json`."""

from typing import Any, Literal

from pydantic import BaseModel

from heedful.data.tables import TableOptions
from heedful.data.tables.calendars import Calendar
from heedful.tasks.forecasting.data.features import FeatureSpec
from heedful.tasks.forecasting.data.splits import Cutoffs


class Blend(BaseModel):
    """How the forecasts of the methods are combined."""

    weights: dict[str, float] = {"transformer": 1.0}
    # In the expected value of an intermittent series, the weight of the mean of its history.
    history_weight: float = 0
    is_random_walk: bool = False  # the intervals follow the recent changes, and not a network


class Intervals(BaseModel):
    """The calibration of the intervals. A scale is `[horizon, 2]`, for the 80% and 95% levels."""

    scale: list[list[float]] | None = None
    total_scale: list[list[float]] | None = None  # for the sum over series
    total_correlation: float = 1  # between the errors of different series


class ForecasterMetadata(BaseModel):
    task: Literal["forecaster"] = "forecaster"
    network: dict[str, Any]  # the keyword arguments that build it
    season: int
    calendar: dict[str, Any] | None  # the result of `Calendar.to_dict`; None without dates
    standardize: bool
    table: TableOptions
    common_end: bool | None = None  # as data.common_end was given
    training_cutoffs: Cutoffs
    pretrained_model: str | None = None  # the published model that the network comes from
    features: FeatureSpec | None = None  # None if the network reads the target only
    smooths_intervals: bool = True
    blend: Blend = Blend()
    intervals: Intervals = Intervals()

    def get_calendar(self) -> Calendar | None:
        """Return the calendar of the training data, or None if it had no dates."""
        return Calendar.from_dict(self.calendar) if self.calendar else None
