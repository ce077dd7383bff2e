"""Find the date on which most series end, and the series that ended before it."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from heedful.data.tables import Series, Table
from heedful.data.tables.table import collect_steps


@dataclass
class Alignment:
    """A table's series, and their positions relative to the common end."""

    table: Table
    has_common_end: bool
    end_offsets: np.ndarray  # for each series, the steps from its last row to the common end

    @property
    def active_series(self) -> list[Series]:
        """The series that reach the common end. Without one, all series."""
        pairs = zip(self.table.series, self.end_offsets, strict=True)
        return [series for series, offset in pairs if offset <= 0]

    @property
    def ended_series(self) -> dict[str, str]:
        """The last date of each series that ended before the common end, by name."""
        pairs = zip(self.table.series, self.end_offsets, strict=True)
        return {
            series.name: format_step(series.steps[-1]) for series, offset in pairs if offset > 0
        }


def format_step(step: object) -> str:
    """Format a step number or a timestamp. Midnight is formatted as a date."""
    is_date = isinstance(step, pd.Timestamp) and step == step.normalize()
    return str(step)[:10] if is_date else str(step)


def align_series(table: Table, common_end: bool | None, horizon: int) -> Alignment:
    """Align the ends of the series. If `common_end` is None, it is true if most series share one.

    A series has ended if it has had no value for longer than in any of its earlier gaps. Empty
    cells for up to `horizon` steps are always a gap. A series in a gap is padded with NaN.
    """
    no_offsets = np.zeros(len(table.series), dtype=int)
    if common_end is False or table.calendar is None:
        return Alignment(table, False, no_offsets)
    steps = pd.DatetimeIndex(collect_steps([series.steps for series in table.series]))
    lengths, max_gaps = no_offsets.copy(), no_offsets.copy()  # a length ends at the last value
    for index, series in enumerate(table.series):
        known = np.flatnonzero(~np.isnan(series.values))
        lengths[index], max_gaps[index] = known[-1] + 1, np.diff(known).max(initial=1) - 1
    stops = steps.get_indexer(
        pd.Index([series.steps[n - 1] for series, n in zip(table.series, lengths, strict=True)])
    )
    stops += 1
    empty_counts = np.array([len(series.values) for series in table.series]) - lengths
    tolerances = np.maximum(max_gaps, np.minimum(empty_counts, horizon))

    _, common_stop = max((count, stop) for stop, count in Counter(stops.tolist()).items())
    if (stops.max() - stops <= tolerances).mean() > 0.5:
        common_stop = int(stops.max())
    offsets = common_stop - stops
    is_in_gap = (offsets > 0) & (offsets <= tolerances)
    has_common_end = bool(common_end or ((offsets == 0) | is_in_gap).mean() > 0.5)

    aligned = []
    for index, series in enumerate(table.series):
        series = series.select_steps(0, lengths[index])
        if has_common_end and is_in_gap[index]:
            series = series.extend(steps[stops[index] : common_stop], np.nan)
        aligned.append(series)
    end_offsets = np.where(is_in_gap, 0, offsets) if has_common_end else no_offsets
    return Alignment(replace(table, series=aligned), has_common_end, end_offsets)
