"""How much each covariate helps a network."""

import numpy as np

from heedful.tasks.forecasting.data.windows import Windows
from heedful.tasks.forecasting.model import BlendedModel


def compute_covariate_importance(
    model: BlendedModel, windows: Windows, max_windows: int
) -> dict[str, float]:
    """Return the relative increase of the network's scaled MAE when each covariate is replaced.

    The replacement is the same column from other rows, so its distribution stays the same.
    """
    features = windows.panel.features
    if not features or not features.columns:
        return {}
    windows = windows.select(np.unique(np.linspace(0, len(windows) - 1, max_windows).astype(int)))
    scale = windows.panel.std / windows.panel.loss_weights

    def compute_error() -> float:
        total = 0.0
        for indices in windows.make_batches(None):
            median = model.predict_candidates(windows, indices, ()).medians["transformer"]
            errors = np.abs(median - windows.get_targets(indices))
            total += np.nansum(errors / scale[windows.series[indices], None])
        return max(total, 1e-12)

    error, importance = compute_error(), {}
    for name, column in list(features.columns.items()):
        features.columns[name] = np.roll(column, round(0.382 * len(column)))  # far from any period
        importance[name] = float(compute_error() / error - 1)
        features.columns[name] = column
    return dict(sorted(importance.items(), key=lambda item: -item[1]))
