"""A member of the blend: a ridge regression from a window and its covariates to the horizon.

Its errors differ from a network's, so a blend of the two is often better than either. Each hour of
the day has its own coefficients. Axes: N windows, F inputs, H horizon.
"""

import numpy as np

from heedful.tasks.forecasting.data.windows import Windows

MAX_INPUTS = 1024  # from the window and the covariates
MIN_WINDOWS_PER_HOUR = 300
MAX_TRAINING_WINDOWS = 40_000  # the most recent ones
RIDGE_PENALTY = 30
WEEKDAY_SCALE = 3  # a larger input is penalized less
MAX_SCALED_FORECAST = 5  # the limit of asinh(standardized forecast)


def supports_regression(windows: Windows) -> bool:
    """Whether training `windows` have numeric covariates, and no events that it cannot read."""
    if not windows.panel.features:
        return False
    features, spec = windows.panel.features.spec, windows.spec
    hour_count = 24 if features.calendar.has_hour else 1
    return (
        any(covariate.role != "static" for covariate in features.numeric)
        and not any(covariate.role == "future" for covariate in features.categorical)
        and not features.calendar.country
        and spec.window + 2 * spec.horizon * len(features.numeric) <= MAX_INPUTS
        and len(windows) >= MIN_WINDOWS_PER_HOUR * hour_count
    )


def fit_regression(windows: Windows) -> np.ndarray:
    """Return the coefficients, `[hours, F, H]`. A window with a missing target is skipped."""
    assert windows.panel.features
    hour_count = 24 if windows.panel.features.spec.calendar.has_hour else 1
    recent = np.argsort(windows.stops[windows.series] - windows.origins, kind="stable")
    windows = windows.select(recent[:MAX_TRAINING_WINDOWS])
    hours = _get_hours_and_weekdays(windows, np.arange(len(windows)))[0]
    input_count = _build_inputs(windows, np.arange(1))[0].shape[1]
    coefficients = np.zeros((hour_count, input_count, windows.spec.horizon))
    for hour in np.unique(hours):
        group = windows.select((hours == hour) & (windows.target_counts == windows.spec.horizon))
        gram, moments = RIDGE_PENALTY * np.eye(input_count), np.zeros_like(coefficients[0])
        for indices in group.make_batches(None):
            inputs, mean, std = _build_inputs(group, indices)
            gram += inputs.T @ inputs
            moments += inputs.T @ np.arcsinh((group.get_targets(indices) - mean) / std)
        coefficients[hour] = np.linalg.solve(gram, moments)
    return coefficients.astype(np.float32)


def predict_by_regression(
    coefficients: np.ndarray, windows: Windows, indices: np.ndarray
) -> np.ndarray:
    """Return the forecasts of the windows at `indices`, `[N, H]`, in the user's units."""
    inputs, mean, std = _build_inputs(windows, indices)
    hours = _get_hours_and_weekdays(windows, indices)[0]
    scaled = np.empty((len(indices), windows.spec.horizon))
    for hour in np.unique(hours):
        scaled[hours == hour] = inputs[hours == hour] @ coefficients[hour]
    return np.sinh(scaled.clip(-MAX_SCALED_FORECAST, MAX_SCALED_FORECAST)) * std + mean


def _get_hours_and_weekdays(windows: Windows, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return an index for the hour and for the weekday of each origin; 0 without that feature."""
    features = windows.panel.features
    assert features
    rows = features.starts[windows.series[indices]] + windows.origins[indices]
    # The first columns are the hour and the weekday, and each has consecutive category indices.
    categories = features.calendar_categories[features.time_indices[rows]]
    calendar, zeros = features.spec.calendar, np.zeros(len(indices), int)
    hours = categories[:, 0] % 24 if calendar.has_hour else zeros
    return hours, categories[:, int(calendar.has_hour)] % 7 if calendar.has_weekday else zeros


def _build_inputs(
    windows: Windows, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `[N, F]` inputs, and the `[N, 1]` mean and deviation that scale each window."""
    features, spec = windows.panel.features, windows.spec
    assert features
    past = windows.get_past(indices, spec.window)
    mean = past.mean(1, keepdims=True)
    std = past.std(1, keepdims=True) + 1e-3 * windows.get_mean_and_std(indices)[1]
    future_rows = windows.origins[indices, None] + np.arange(spec.horizon)
    past_rows = windows.get_past_rows(indices, spec.window)
    numbers = features.gather(windows.series[indices], past_rows, future_rows)[0]
    covariate_count = len(features.spec.numeric)
    step_count = (MAX_INPUTS - spec.window) // covariate_count
    parts = [
        np.arcsinh((past - mean) / std),
        numbers[:, -step_count:, :covariate_count].reshape(len(indices), -1),
        WEEKDAY_SCALE * np.eye(7)[_get_hours_and_weekdays(windows, indices)[1]],
    ]
    return np.hstack(parts), mean, std
