"""Generated series: the sum of sine waves, a linear trend and Gaussian noise."""

import numpy as np

from heedful.data.tables import Series, Table, TableOptions
from heedful.tasks.forecasting.data.config import SineConfig
from heedful.tasks.forecasting.data.windows import Windows


def generate_noise(config: SineConfig) -> np.ndarray:
    """Return the noise that is added to each point."""
    return np.random.default_rng(config.seed % 2**64).normal(0, config.noise, config.points)


def compute_noise_floor(config: SineConfig, windows: Windows) -> float:
    """Return the MSE of a perfect model: the mean square of the noise in the windows' targets."""
    sums = np.concatenate([[0], np.cumsum(generate_noise(config) ** 2)])
    total = sums[windows.origins + windows.target_counts] - sums[windows.origins]
    return float(total.sum() / windows.target_counts.sum())


def generate_sine_table(config: SineConfig) -> Table:
    """Return a table with one series, named `sine`."""
    steps = np.arange(config.points)
    waves = sum(np.sin(2 * np.pi * steps / period) for period in config.periods)
    values = waves + config.trend * steps + generate_noise(config)
    reading = {"rows": len(values), "series": 1, "first_time": None, "last_time": None}
    return Table(
        [Series("sine", values, None)],
        frequency=None,
        season=round(max(config.periods)),
        options=TableOptions(),
        reading={**reading, "missing": 0, "mean": round(float(values.mean()), 6)},
    )
