"""From Hydra's sweep syntax to the values that Optuna suggests."""

import math
from collections.abc import Mapping
from typing import Any

import optuna
from hydra.core.override_parser.types import Override
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from heedful.errors import UserError

SIGNIFICANT_DIGITS = 4


def build_distribution(override: Override) -> BaseDistribution:
    """Build the distribution of one swept override. Choices stay strings in Hydra's syntax."""
    sweep: Any = override.value()
    is_log = "log" in getattr(sweep, "tags", ())
    try:
        if override.is_interval_sweep():
            if isinstance(sweep.start, int) and isinstance(sweep.end, int):
                return IntDistribution(sweep.start, sweep.end, log=is_log)
            return FloatDistribution(sweep.start, sweep.end, log=is_log)
        if override.is_range_sweep() and not sweep.shuffle:
            # As in a grid, the range excludes its end.
            last_index = math.ceil(round((sweep.stop - sweep.start) / sweep.step, 9)) - 1
            if last_index < 0:
                raise ValueError("the range is empty")
            low, high = sorted([sweep.start, round(sweep.start + last_index * sweep.step, 12)])
            if isinstance(low, int) and isinstance(high, int):
                return IntDistribution(low, high, log=is_log, step=int(abs(sweep.step)))
            return FloatDistribution(low, high, log=is_log, step=abs(sweep.step))
        return CategoricalDistribution(list(override.sweep_string_iterator()))
    except ValueError as error:
        raise UserError(f"Cannot search {override.input_line}: {error}") from None


def format_value(value: object, distribution: BaseDistribution) -> str:
    """Return a suggested value in Hydra's syntax, with a float rounded to a readable length."""
    if not isinstance(distribution, FloatDistribution):
        return str(value)
    # A narrow interval or a step needs more digits than `SIGNIFICANT_DIGITS`.
    magnitude = max(abs(distribution.low), abs(distribution.high))
    is_narrow = distribution.high - distribution.low < magnitude / 10
    digits = 12 if distribution.step or is_narrow else SIGNIFICANT_DIGITS
    return repr(min(max(float(f"{value:.{digits}g}"), distribution.low), distribution.high))


def suggest_values(trial: optuna.Trial, space: Mapping[str, BaseDistribution]) -> dict[str, str]:
    """Return a value for each key of `space`. A trial keeps the values that it already has."""
    values = {}
    for key, distribution in space.items():
        value: object
        match distribution:
            case CategoricalDistribution(choices=choices):
                value = trial.suggest_categorical(key, choices)
            case IntDistribution(low=low, high=high, step=step, log=log):
                value = trial.suggest_int(key, low, high, step=step, log=log)
            case FloatDistribution():
                value = trial.suggest_float(key, **vars(distribution))
        values[key] = format_value(value, distribution)
    return values
