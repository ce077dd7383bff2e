"""Forecast from the end of each series, for the model's own horizon or another."""

from dataclasses import replace

import numpy as np

from heedful.data.tables import Table
from heedful.tasks.forecasting.data.windows import Windows
from heedful.tasks.forecasting.intervals import Forecast
from heedful.tasks.forecasting.model import BlendedModel

MAX_BLOCKS = 100  # a block is one horizon of the model


def build_last_windows(model: BlendedModel, table: Table) -> Windows:
    """Return one window after the end of each series of `table`."""
    lengths = np.array([len(series.values) for series in table.series])
    panel = model.build_panel(table, lengths)
    return Windows(panel, np.arange(len(lengths)), lengths, lengths, model.spec)


def forecast_from_end(model: BlendedModel, table: Table, horizon: int) -> Forecast:
    """Forecast `horizon` steps. Past its own horizon, the model reads its expected values."""
    blocks: list[Forecast] = []
    for block_index in range(-(-horizon // model.spec.horizon)):
        if blocks:
            rows = zip(
                table.series,
                table.list_future_steps(model.spec.horizon),
                blocks[-1].mean,
                strict=True,
            )
            table = replace(table, series=[series.extend(a, b) for series, a, b in rows])
        windows = build_last_windows(model, table)
        parts = [model.predict(windows, indices) for indices in windows.make_batches(None)]
        block = Forecast(*map(np.concatenate, zip(*parts, strict=True)))
        blocks.append(_extend_spread(blocks[0], block.mean, block_index) if blocks else block)
    *arrays, floors = zip(*blocks, strict=True)
    mean, median, half_widths = (np.concatenate(parts, axis=1)[:, :horizon] for parts in arrays)
    return Forecast(mean, median, half_widths, floors[0])


def _extend_spread(first: Forecast, mean: np.ndarray, block_index: int) -> Forecast:
    """Return the distribution of a later block, whose expected values are `mean`.

    The model's own intervals would be too narrow, because the values that it reads have no noise.
    Instead the variance continues to grow as it does over the first block: linearly for a random
    walk, and not at all for a stationary series.
    """
    variances = first.half_widths**2
    step_count = variances.shape[1]
    growth = variances  # a single step shows no growth, so a random walk is assumed
    if half := step_count // 2:
        difference = variances[:, -half:].mean(1, keepdims=True)
        difference -= variances[:, :half].mean(1, keepdims=True)
        growth = np.maximum(difference, 0) * step_count / (step_count - half)
    half_widths = np.sqrt(variances + block_index * growth)
    half_widths[..., [0, 3]] = np.maximum(half_widths[..., [0, 3]], half_widths[..., [1, 2]])
    mean = np.maximum(mean, first.floor)
    median = np.maximum(mean + first.median - first.mean, first.floor)
    return Forecast(mean, median, half_widths, first.floor)
