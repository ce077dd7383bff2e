"""Aggregation, absent rows, and the first and last step of each series."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from heedful.data.tables import TableOptions, read_table
from heedful.errors import UserError

NAN = np.nan
DAYS = pd.date_range("2024-01-01", periods=70)  # ten weeks, from Monday to Sunday


def read_values(frame, **options):
    table = read_table(frame, TableOptions(**options))
    return {series.name: series.values for series in table.series}


def build_panel(**days_by_item):
    frames = [pd.DataFrame({"date": days, "item": item}) for item, days in days_by_item.items()]
    return pd.concat(frames).assign(y=1)


@pytest.mark.parametrize("frequency", ["6h", "D", "3D", "B", "W", "MS", "ME", "QE"])
@pytest.mark.parametrize("aggregate", ["sum", "mean", "count"])
def test_aggregation_equals_resample(frequency, aggregate):
    seconds = np.random.default_rng(0).integers(0, 366 * 86400, 3000)
    times = DAYS[0] + pd.to_timedelta([0, *seconds, 366 * 86400 - 1], unit="s")
    events = pd.Series(np.sqrt(np.arange(len(times))), times, name="y")
    expected = events.resample(frequency).agg(aggregate)
    if frequency == "W":  # 2024 ends on a Tuesday
        expected = expected[:-1]
    options = TableOptions(frequency=frequency, aggregate=aggregate)
    (series,) = read_table(events, options).series
    assert list(series.times) == list(expected.index)
    np.testing.assert_allclose(series.values, expected)


@pytest.mark.parametrize("start", [0, 1, 6])
@pytest.mark.parametrize("stop", [64, 69, 70])
def test_partial_weeks_are_left_out(start, stop):
    frame = build_panel(a=DAYS[start:stop], b=DAYS[17:stop])
    options = TableOptions(series="item", frequency="W", aggregate="sum")
    first, second = read_table(frame, options).series
    assert first.values.tolist() == [7] * (10 - (start > 0) - (stop < 70))
    assert second.values.tolist() == [7] * (7 - (stop < 70))
    assert first.times[-1] == second.times[-1] == DAYS[69 if stop == 70 else 62]


@pytest.mark.parametrize(
    ("step", "last", "month_count"),
    [
        ("D", "2024-12-31", 24),
        ("D", "2024-12-30", 23),
        ("B", "2024-11-29", 23),
        ("B", "2024-11-22", 22),
    ],
)
def test_partial_month_is_left_out(step, last, month_count):
    frame = build_panel(a=pd.date_range("2023", last, freq=step))
    assert len(read_values(frame, frequency="MS", aggregate="sum")["y"]) == month_count


def test_counts_with_gaps_require_data_absent():
    frame = build_panel(a=DAYS[[0, 1, 2, 5]], b=DAYS[[1, 2, 3]])
    with pytest.raises(UserError, match=r"data\.absent=zero.*data\.absent=missing"):
        read_values(frame)
    zeros = read_values(frame, absent="zero")
    assert (zeros["a"].tolist(), zeros["b"].tolist()) == ([1, 1, 1, 0, 0, 1], [1, 1, 1, 0, 0])
    for options in ({}, {"aggregate": "sum", "series": "item"}):
        values = read_values(frame, absent="missing", **options)
        assert_array_equal(values["a"], [1, 1, 1, NAN, NAN, 1])


def test_one_gap_among_large_counts_is_missing():
    frame = pd.DataFrame({"date": DAYS, "y": range(500, 570)}).drop(index=9)
    assert np.isnan(read_values(frame)["y"][9])


def test_series_with_their_own_spans_are_not_padded():
    frame = build_panel(a=DAYS[:9], b=DAYS[20:29], c=DAYS[40:49])
    assert [len(values) for values in read_values(frame, aggregate="sum").values()] == [9, 9, 9]


def test_serial_numbers_are_counted_and_not_summed():
    frame = pd.DataFrame({"date": DAYS.repeat(2), "order_id": range(900, 1040)})
    with pytest.raises(UserError, match=r"data\.aggregate=count"):
        read_values(frame, aggregate="sum")
    assert read_values(frame, aggregate="count")["count"].tolist() == [2] * 70


def test_trailing_empty_rows_do_not_extend_a_series():
    value_counts = {"current": 40, "delayed": 39}
    frame = pd.DataFrame({name: pd.Series(1.5, DAYS[:n]) for name, n in value_counts.items()}, DAYS)
    table = read_table(frame, TableOptions(target=list(value_counts)))
    assert [table.get_future_steps(series, 1)[0] for series in table.series] == list(DAYS[[40, 40]])
    assert table.reading["last_time"] == "2024-02-09"
