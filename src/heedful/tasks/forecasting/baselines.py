"""Forecasts that need no training. Each maps `[batch, rows]` to `[batch, horizon]`."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

SMOOTHING_RATES = torch.tensor([0.05, 0.1, 0.2, 0.35, 0.6, 1.0], dtype=torch.float64)
LEVEL_ROWS = 200  # even at the lowest rate, older rows have no effect on the smoothed level
MIN_ZERO_SHARE = 0.25  # of an intermittent series
MIN_DISCONTINUED_ROWS = 21
# The mean of an intermittent series goes back to this many positive values, within this many rows.
INTERMITTENT_EVENTS, INTERMITTENT_ROWS = 150, 512


def repeat_last(past: np.ndarray, horizon: int, period: int) -> np.ndarray:
    """Repeat the last `period` values: 1 gives the naive forecast, a season the seasonal one."""
    return past[:, np.arange(horizon) % period - period]


def compute_intermittent_mean(past: np.ndarray) -> np.ndarray:
    """Return `[batch, 1]`: the mean of each intermittent row of `past`, and NaN for other rows.

    A row is intermittent if it is never negative and often zero between its first and last positive
    value. A final run of zeros that is too long for chance means that demand has ended instead.
    """
    later_event_counts = (past[:, ::-1] > 0).cumsum(1)[:, ::-1]
    past = np.where(later_event_counts <= INTERMITTENT_EVENTS, past, np.nan)
    is_positive, is_zero = past > 0, past == 0
    has_started = is_positive.cumsum(1) > 0
    continues = is_positive[:, ::-1].cumsum(1)[:, ::-1] > 0
    positive_count, zero_count = is_positive.sum(1), (is_zero & has_started & continues).sum(1)
    zero_share = zero_count / np.maximum(positive_count + zero_count, 1)
    final_zero_count = (is_zero & ~continues).sum(1)
    is_intermittent = (zero_share >= MIN_ZERO_SHARE) & (zero_share**final_zero_count > 1e-3)
    # Leading zeros count too, unless there are too many for chance: the item was not yet on sale.
    leading_zero_count = (is_zero & ~has_started).sum(1)
    zero_count += final_zero_count + leading_zero_count * (zero_share**leading_zero_count > 1e-3)
    mean = np.nansum(past, 1) / np.maximum(positive_count + zero_count, 1)
    return np.where(is_intermittent & ~(past < 0).any(1), mean, np.nan)[:, None]


def mask_discontinued(past: np.ndarray, season: int) -> np.ndarray:
    """Return a mask of the rows of `past` that were seldom zero, and now are for three seasons."""
    is_zero = past == 0
    run_lengths = np.logical_and.accumulate(is_zero[:, ::-1], axis=1).sum(1)
    earlier_counts = (~np.isnan(past)).sum(1) - run_lengths
    zero_share = (is_zero.sum(1) - run_lengths + 1) / (earlier_counts + 2)  # Laplace's estimate
    is_long = run_lengths >= max(3 * season, MIN_DISCONTINUED_ROWS)
    return is_long & (zero_share < MIN_ZERO_SHARE) & (earlier_counts > 0)


def forecast_by_smoothing(past: Tensor, horizon: int, season: int) -> Tensor:
    """Add a trend, a seasonal profile and an exponentially smoothed level. `past` may hold NaN.

    A positive row is modelled in logarithms if that gives smaller one-step errors.
    """
    fitted, forecast = _fit_additive_model(past, horizon, season)
    is_positive = ~(past <= 0).any(1)
    if is_positive.any():
        past, fitted = past[is_positive], fitted[is_positive]
        log_fitted, log_forecast = _fit_additive_model(past.log(), horizon, season)
        error, log_error = (
            (past[:, -LEVEL_ROWS:] - fit).abs().nansum(1) for fit in (fitted, log_fitted.exp())
        )
        # Exponential growth is rejected if it leads far above every observed value.
        is_bounded = log_forecast.exp().amax(1) < 3 * past.nan_to_num().amax(1)
        uses_log = ((log_error < error) & is_bounded)[:, None]
        forecast[is_positive] = torch.where(uses_log, log_forecast.exp(), forecast[is_positive])
    return forecast


def _center_rows(x: Tensor) -> Tensor:
    return x - x.nanmean(1, keepdim=True)


def _divide_row_sums(numerator: Tensor, denominator: Tensor) -> Tensor:
    """Divide the sums of each row. The result is 0 where the denominator is 0."""
    return (numerator.nansum(1, True) / denominator.nansum(1, True)).nan_to_num(0, 0, 0)


def _estimate_seasonal_profile(past: Tensor, season: int) -> Tensor:
    """Return `[batch, season]`: each phase's offset from the trend, from the next step's phase."""
    slope = (past[:, season:] - past[:, :-season]).nanmean(1, True).nan_to_num() / season
    detrended = past - slope * torch.arange(past.size(1))
    cycles = F.pad(detrended, (-past.size(1) % season, 0), value=torch.nan)
    cycles = cycles.unflatten(1, (-1, season))
    cycles = cycles - _center_rows(cycles).nanmean(2, keepdim=True)  # remove each cycle's level
    profile, counts = _center_rows(cycles.nanmean(1)), (~cycles.isnan()).sum(1)
    # Shrink the profile by the share of its variance that is sampling noise.
    variance = _divide_row_sums(_center_rows(cycles).square().nansum(1), (counts - 1).clamp(min=0))
    noise_share = _divide_row_sums((variance / counts).where(counts > 0, 0), profile.square())
    return profile.nan_to_num() * (1 - noise_share).clamp(min=0)


def _fit_additive_model(past: Tensor, horizon: int, season: int) -> tuple[Tensor, Tensor]:
    """Return the one-step forecasts of the last `LEVEL_ROWS` rows, and the horizon's forecast."""
    row_count = past.size(1)
    time = torch.arange(-row_count, horizon)
    pattern = past.new_zeros(len(past), len(time))
    if 1 < season < row_count:
        pattern += _estimate_seasonal_profile(past, season)[:, time % season]
    x, t = _center_rows(past - pattern[:, :row_count]), _center_rows(time[:row_count] + 0 * past)
    slope = _divide_row_sums(x * t, t * t)
    r_squared = slope * _divide_row_sums(x * t, x * x)  # damps a trend that fits poorly
    pattern += r_squared * slope * time
    past_pattern, future_pattern = pattern[:, :row_count][:, -LEVEL_ROWS:], pattern[:, row_count:]
    residuals = past[:, -LEVEL_ROWS:] - past_pattern
    first_known = residuals.gather(1, residuals.isnan().byte().argmin(1, True))
    levels = [level := first_known.expand(-1, len(SMOOTHING_RATES))]
    for value in residuals.T:
        levels.append(level := level + SMOOTHING_RATES * (value[:, None] - level).nan_to_num())
    paths = torch.stack(levels, dim=2)  # [batch, rates, rows + 1]
    best_rate = (residuals[:, None] - paths[..., :-1]).abs().nansum(2).argmin(1)
    path = paths[torch.arange(len(past)), best_rate]
    return past_pattern + path[:, :-1], future_pattern + path[:, -1:]
