"""The `data.*` keys of series."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from heedful.config.base import AbsolutePath, Count, DataConfig

MAX_HORIZON, MAX_WINDOW = 10_000, 100_000

Window = Annotated[int, Field(ge=1, le=MAX_WINDOW)]
Horizon = Annotated[int, Field(ge=1, le=MAX_HORIZON)]
Column = str | int
Text = Annotated[str, BeforeValidator(str)]


class SeriesConfig(DataConfig):
    """The keys of every forecasting data set."""

    task: ClassVar[str] = "forecaster"
    scored_standardized: ClassVar[bool] = False  # otherwise, scores are in the data's own units
    horizon: Horizon | None = None
    """The number of steps to forecast."""
    window: Window | None = None
    """The number of past rows that the network reads. By default, it is several horizons or
    seasons."""
    season: Window | None = None
    """The number of steps in one seasonal cycle. By default, it follows from the dates."""
    batch_size: Count | None = None
    """The number of windows in one optimizer step, for each network of the ensemble. By default 64,
    or 128 for 100,000 rows or more."""
    validation_rows: Count | None = None
    """The number of validation rows in each series. By default about 15% of the rows, in whole
    horizons."""
    test_rows: Count | None = None
    """The number of test rows at the end of each series. By default about 10% of the rows, in whole
    horizons."""
    stride: Count | None = None
    """The number of rows between the forecast origins that are scored. By default, about 5,000
    windows are scored."""
    standardize: bool = True
    """Scale each series by the mean and standard deviation of its training rows."""


class SineConfig(SeriesConfig):
    """A generated series: sine waves, a linear trend and Gaussian noise."""

    kind: Literal["sine"] = "sine"
    """The source of the data."""
    points: Annotated[int, Field(ge=20, le=10**7)] = 20_000
    """The length of the series."""
    periods: Annotated[
        list[Annotated[float, Field(ge=2, le=MAX_WINDOW)]],
        Field(min_length=1, max_length=100),
        BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    ] = Field([62.83])
    """The period of each sine wave, in steps. The waves are added."""
    trend: float = 0
    """The increase of the series in each step."""
    noise: Annotated[float, Field(ge=0)] = 0.1
    """The standard deviation of the noise."""


class EttConfig(SeriesConfig):
    """The ETT benchmark of electricity transformer readings. It is downloaded on first use."""

    scored_standardized: ClassVar[bool] = True
    kind: Literal["ett"] = "ett"
    """The source of the data."""
    name: Literal["ETTh1", "ETTh2", "ETTm1", "ETTm2"] = "ETTh1"
    """The data set. `h` is hourly, and `m` has a row every 15 minutes."""


class TableConfig(SeriesConfig):
    """Your own table of time series."""

    kind: Literal["table"] = "table"
    """The source of the data."""
    file: AbsolutePath | None = None
    """The path of a CSV, Excel, Parquet or JSON file."""
    target: Column | list[Column] | None = None
    """The column or columns to forecast, by name or index. By default, the only numeric column."""
    time: Column | list[Column] | None = None
    """The column or columns with the date. `none` keeps the rows in their order. By default, it is
    inferred."""
    series: Column | list[Column] | None = None
    """The column or columns that identify each series, or `none`. By default, they are inferred."""
    frequency: Text | None = None
    """The length of one step, as a pandas alias such as `h`, `D`, `W` or `MS`. By default, it is
    inferred."""
    aggregate: Literal["sum", "mean", "count"] | None = None
    """How to combine several rows of one step. `count` counts the rows."""
    absent: Literal["zero", "missing"] | None = None
    """The value of a step that has no row. By default `zero` if `aggregate` is `sum` or `count`,
    and otherwise `missing`. Counts with many gaps require this key."""
    sheet: Column | None = None
    """The worksheet, by name or index. By default, the only one with a table."""
    encoding: Text | None = None
    """The file's encoding, as a Python codec name such as `gbk`. By default UTF-8."""
    missing: str | float | list[str | float] | None = None
    """A value, or a list of values, that marks a missing measurement, such as `-200`."""
    date_format: Text | None = None
    """The format of the dates, in `strftime` codes such as `%d/%m/%Y`. By default, it is
    inferred."""
    decimal: str | None = None
    """The decimal mark: `point` or `comma`. By default, it is inferred."""
    future_covariates: Column | list[Column] | None = None
    """Columns whose values are known in advance, such as a planned price, or `none`. By default,
    the columns that are filled in the rows after the last target value."""
    past_covariates: Column | list[Column] | None = None
    """Columns whose values are known only up to the last target value."""
    static_covariates: Column | list[Column] | None = None
    """Columns with one value for each series."""
    holidays: Text | None = None
    """A country code of the `holidays` package, such as `CN` or `DE-BY`. That country's holidays
    become features."""
    calendar: bool = True
    """Use the hour, the weekday and the time of year as features."""
    common_end: bool | None = None
    """Forecast all series from the table's last date, and leave out those that ended earlier. By
    default, it is true if most series end on the same date."""

    @model_validator(mode="after")
    def check_file(self) -> Self:
        if not self.file:
            raise ValueError("name the table: data.file=FILE data.target=COLUMN data.horizon=N")
        return self
