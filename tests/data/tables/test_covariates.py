"""Covariates are selected, parsed and aligned with the steps of each series."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from heedful.data.tables import Covariate, TableOptions, read_table
from heedful.errors import UserError

NAN = np.nan
DAYS = pd.date_range("2024-01-01", periods=35)
HISTORY = pd.Series(np.arange(28.0)).reindex(range(35))
PANEL = pd.concat(
    pd.DataFrame(
        {
            "date": DAYS,
            "item": item,
            "sales": HISTORY,
            "visits": HISTORY * 2,
            "price": np.arange(35) + price,
            "event": ["sale", "none", "none", "none", "none", None, "fair"] * 5,
            "size": size,
            "currency": "EUR",
        }
    )
    for item, price, size in [("a", 100, "small"), ("b", 200, "large")]
).reset_index(drop=True)


def test_columns_filled_after_the_last_target_are_covariates(tmp_path):
    PANEL.drop(index=3).sample(frac=1, random_state=0).to_csv(tmp_path / "a.csv", index=False)
    table = read_table(tmp_path / "a.csv", TableOptions(target="sales"))
    assert table.covariates == [
        Covariate("price", "future"),
        Covariate("event", "future", ("fair", "none", "sale")),
        Covariate("size", "static", ("large", "small")),
    ]
    assert table.reading["ignored_columns"] == ["visits", "currency"]
    series = next(series for series in table.series if series.keys == {"item": "a"})
    assert len(series.values) == 28
    assert_array_equal(series.covariates["price"], [100, 101, 102, NAN, *range(104, 135)])
    assert_array_equal(series.covariates["event"][-7:], [2, 1, 1, 1, 1, NAN, 0])
    assert series.static_covariates == {"size": 1}
    assert read_table(PANEL.dropna(subset="sales"), table.options).covariates == table.covariates


@pytest.mark.parametrize(
    ("frame", "selection"), [(PANEL.dropna(subset="sales"), None), (PANEL, []), (PANEL, "none")]
)
def test_covariates_are_not_inferred(frame, selection):
    table = read_table(frame, TableOptions(target="sales", future_covariates=selection))
    assert table.covariates == []
    assert "price" in table.reading["ignored_columns"]


def test_past_covariate_ends_with_the_target():
    frame = PANEL.assign(sales=PANEL["sales"].replace(0, NAN))
    table = read_table(frame, TableOptions(target="sales", past_covariates="price"))
    series = table.series[1].from_first_value()
    assert_array_equal(series.covariates["price"], series.values + 200)


def test_aggregation_takes_the_mean_or_the_mode():
    options = TableOptions(target="sales", series="item", frequency="W", aggregate="sum")
    series = read_table(PANEL, options).series[0]
    assert series.values.tolist() == [21, 70, 119, 168]
    assert series.covariates["price"].tolist() == [103, 110, 117, 124, 131]
    assert series.covariates["event"].tolist() == [1] * 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"static_covariates": "price"}, "'price' has several values in the series 'a'"),
        ({"future_covariates": "sales"}, "'sales' has two roles"),
        ({"future_covariates": "price", "past_covariates": "price"}, "'price' has two roles"),
        ({"past_covariates": "prize"}, "Did you mean 'price'"),
    ],
)
def test_invalid_selection_is_rejected(options, message):
    with pytest.raises(UserError, match=message):
        read_table(PANEL, TableOptions(target="sales", **options))
