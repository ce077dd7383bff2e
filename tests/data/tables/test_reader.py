"""Files, headers, columns and numbers: the reader gives the values that were written."""

import dataclasses
import gzip
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from heedful.data import frames
from heedful.data.tables import TableOptions, files, read_table
from heedful.errors import UserError

NAN = np.nan
DAYS = pd.date_range("2024-01-13", periods=6)
SALES = [5.0, 7.5, 6.0, 9.0, 4.0, 8.0]
ROWS = "".join(f"{day:%Y-%m-%d},{value}\n" for day, value in zip(DAYS, SALES, strict=True))
CLEAN_CSV = "date,sales\n" + ROWS
FRAME = pd.DataFrame({"date": DAYS, "sales": SALES})


@pytest.fixture(scope="module")
def read_content(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.csv"

    def write_and_read(content, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, TableOptions(**options))

    return write_and_read


def assert_sales(table):
    (series,) = table.series
    assert series.values.tolist() == SALES
    assert list(series.times) == list(DAYS)
    assert table.reading["rows"] == 6


def format_column(cells, separator=","):
    rows = zip(pd.date_range("2024-01-01", periods=len(cells)).date, cells, strict=True)
    return f"date{separator}y\n" + "".join(f'{day}{separator}"{cell}"\n' for day, cell in rows)


LAYOUTS = {
    "plain": CLEAN_CSV,
    "no header": ROWS,
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "bars": CLEAN_CSV.replace(",", "|"),
    "spaces": CLEAN_CSV.replace(",", "   "),
    "semicolons": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "old Mac line ends": CLEAN_CSV.replace("\n", "\r"),
    "byte-order mark": CLEAN_CSV.encode("utf-8-sig"),
    "UTF-16": CLEAN_CSV.encode("utf-16"),
    "gzip": gzip.compress(CLEAN_CSV.encode(), mtime=0),
    "title": "Sales, by day, in all shops\n\n" + CLEAN_CSV,
    "export details": "Exported,2024-02-01\nRows,6\n\n" + CLEAN_CSV,
    "separator line": "sep=,\n" + CLEAN_CSV,
    "comments": '# Sales, by day\n#\n# It is 5 " wide, in 2024\n' * 100 + CLEAN_CSV,
    "commented header": "# Sales\n# " + CLEAN_CSV,
    "comments and no header": "# Sales of one shop\n" + ROWS.replace(",", "  "),
    "unnamed date parts": ROWS.replace("-", ","),
    "group names": "When,What\n" + CLEAN_CSV,
    "units": "date,sales\n,kg\n" + ROWS,
    "total": CLEAN_CSV + "Total,39.5\n",
    "total first": "date,sales\n合计,39.5\n" + ROWS,
    "footer": CLEAN_CSV + "\nSource: the shop, its till, and its books, as of today\n",
    "repeated header": CLEAN_CSV.replace("2024-01-16", "date,sales\n2024-01-16"),
    "empty rows and columns": CLEAN_CSV.replace("\n", ",,\n  \n") + ",,\n",
    "newest first": FRAME[::-1].to_csv(index=False),
    "saved index": FRAME.to_csv(),
    "saved series": pd.Series(SALES, DAYS).to_csv(),
    "reversed columns": FRAME[["sales", "date"]].to_csv(index=False),
    "a column of labels": FRAME.assign(sky=["sun", "rain"] * 3).to_csv(index=False),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(read_content, name):
    assert_sales(read_content(LAYOUTS[name]))


@pytest.mark.parametrize("target", ["sales", " SALES", 1, "1", -1, ["sales"]])
def test_target_by_name_or_position(read_content, target):
    assert_sales(read_content(CLEAN_CSV, target=target))


def test_column_name_takes_precedence_over_position(read_content):
    table = read_content("date,2,1,0\n2024-01-01,5,6,7\n2024-01-02,8,9,4\n", target=0)
    assert table.series[0].values.tolist() == [7, 4]


def test_encoding(read_content):
    content = CLEAN_CSV.replace("date,sales", "日期,销量").encode("gbk")
    with pytest.raises(UserError, match=r"data\.encoding=gbk"):
        read_content(content)
    assert_sales(read_content(content, encoding="GBK", target="销量"))
    assert_sales(
        read_content(
            CLEAN_CSV.replace("sales", "é").encode("latin1"), encoding="latin-1", target="é"
        )
    )


def test_workbook(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["Made by the shop"]}).to_excel(book, sheet_name="Notes")
        FRAME.to_excel(book, sheet_name="2024", startrow=2, startcol=1, index=False)
        FRAME.set_axis(["date", "cost"], axis=1).to_excel(book, sheet_name="Costs")
    with pytest.raises(UserError, match=r"'2024', 'Costs'.*data\.sheet"):
        read_table(path, TableOptions())
    for options in ({"sheet": 2024}, {"sheet": 1}, {"target": "sales", "decimal": "comma"}):
        assert_sales(read_table(path, TableOptions(**options)))


@pytest.mark.parametrize("orient", ["records", "columns", "split"])
def test_json(tmp_path, orient):
    FRAME.to_json(tmp_path / "table.json", orient=orient, date_format="iso")
    assert_sales(read_table(tmp_path / "table.json", TableOptions()))


def test_parquet(tmp_path):
    FRAME.set_index("date").to_parquet(tmp_path / "table.parquet")
    assert_sales(read_table(tmp_path / "table.parquet", TableOptions()))


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.astype(str),
        FRAME.astype(object),
        FRAME.convert_dtypes(dtype_backend="pyarrow"),
        FRAME.set_index("date"),
        FRAME.set_index("date", drop=False),
        pd.DataFrame({"Sales": SALES}, DAYS.to_period()),
    ],
)
def test_saved_options_read_a_frame_without_modifying_it(read_content, frame):
    saved = json.loads(json.dumps(dataclasses.asdict(read_content(CLEAN_CSV).options)))
    assert (saved["target"], saved["time"], saved["date_format"]) == ("sales", "date", None)
    before = frame.copy(deep=True)
    table = read_table(frame, TableOptions(**saved))
    assert_sales(table)
    table.series[0].values[:] = 0
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("cells", "separator", "values"),
    [
        (["1,234.5", "987", "-2,000,000"], ",", [1234.5, 987, -2e6]),
        (["1,234", "987", "12,34,567"], ",", [1234, 987, 1234567]),
        (["1.234,5", "0,25", "1 000"], ";", [1234.5, 0.25, 1000]),
        (["1'234.5", "1.5e3", ".5"], ";", [1234.5, 1500, 0.5]),
        (["$1,200.50", "($30)", "-$4", "$-5", "6"], ",", [1200.5, -30, -4, -5, 6]),
        (["5 €", "7,5 €", "2-"], ";", [5, 7.5, -2]),
        (["5%", "-1.5 %", "0.05", "(2%)"], ",", [5, -1.5, NAN, -2]),
        (["1.5K", "2M", "3万", "4"], ",", [1500, 2e6, 3e4, 4]),
        (["12m", "15m", "9m"], ",", [12, 15, 9]),
        (["3 kg", "500 g", "4 kg"], ",", [3, NAN, 4]),
        (
            ["78115 b", "12", "13e", ": c", "15*", "16 (p)", "17 bp"],
            ",",
            [78115, 12, 13, NAN, 15, 16, 17],
        ),
        (["900M", "1.2B", "0"], ",", [9e8, 1.2e9, 0]),
        (["1.5 B", "2B"], ",", [1.5e9, 2e9]),
        (["１２", "−3", " 4 "], ",", [12, -3, 4]),
        (["1", "n/a", "#DIV/0!", "about 5", "inf", "", "2"], ",", [1, *[NAN] * 5, 2]),
        (["1", "<5", "10²", "3-4", "2", "7", "8"], ",", [1, NAN, NAN, NAN, 2, 7, 8]),
    ],
)
def test_numbers(read_content, cells, separator, values):
    table = read_content(format_column(cells, separator), target="y")
    assert_array_equal(table.series[0].values, values)
    invalid_cells = [
        cell for cell, value in zip(cells, values, strict=True) if cell and np.isnan(value)
    ]
    assert table.reading["missing_cells"] == invalid_cells
    assert table.reading["missing"] == np.isnan(values).sum()


def test_ambiguous_decimal_mark_requires_the_option(read_content):
    content = format_column(["1.234", "2.500", "987"], ";")
    with pytest.raises(UserError, match=r"data\.decimal"):
        read_content(content)
    assert read_content(content, decimal="comma").series[0].values.tolist() == [1234, 2500, 987]
    assert read_content(content, decimal=".").series[0].values.tolist() == [1.234, 2.5, 987]


def test_sentinel_is_reported_and_can_be_set_as_missing(read_content):
    content = format_column([-200, 1, 2, 3] * 5)
    assert "data.missing=-200" in read_content(content).reading["notes"][0]
    reading = read_content(content, missing=-200).reading
    assert (reading["missing"], reading["mean"], reading["notes"]) == (5, 2, [])
    assert read_content(format_column([1, "closed"] * 5), missing="closed").reading["missing"] == 5


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("5\n7\n6\n", [5, 7, 6]),
        ("y\n5,5\n7\n6,25\n", [5.5, 7, 6.25]),
        ('y\n5\n""\n6\n\n', [5, NAN, 6]),
        ("y\n5\noops\n7\n6\n8\n", [5, NAN, 7, 6, 8]),
        ("#DIV/0!\n7\n6\n", [NAN, 7, 6]),
        ("who,y\na,\nb,7\nc,6\nd,8\n", [NAN, 7, 6, 8]),
        ("y\nNaN\n7\n6\n", [NAN, 7, 6]),
        ("y\n5\n7\n6\nEnd of export\n", [5, 7, 6]),
        (",0\n0,5\n1,7\n2,6\n", [5, 7, 6]),
        ("who,y\na,5\nb,7\nc,6\nTotal,18\n", [5, 7, 6]),
        ("step,y\n4,6\n2,7\n1,5\n", [5, 7, NAN, 6]),
        ("time,y\n0.0,5\n0.1,7\n0.2,6\n", [5, 7, 6]),
    ],
)
def test_without_dates(read_content, content, values):
    table = read_content(content)
    (series,) = table.series
    assert_array_equal(series.values, values)
    assert (series.times, table.frequency, table.season) == (None, None, 1)
    expected_steps = {"step": [5, 6], "time": [0.3, 0.4]}.get(content[:4])
    assert list(table.get_future_steps(series, 2)) == (
        expected_steps or [len(values), len(values) + 1]
    )


def build_long_table():
    rows = [(day, shop, kind) for day in DAYS for shop in ("01", "02") for kind in "ab"]
    return pd.DataFrame(rows, columns=["date", "store", "kind"]).assign(y=range(24), z=1)


def test_long_form(read_content):
    table = read_content(build_long_table().to_csv(index=False), target="y")
    assert table.options.series == ["store", "kind"]
    assert {s.name: s.values.tolist() for s in table.series} == {
        name: list(range(n, 24, 4)) for n, name in enumerate(["01/a", "01/b", "02/a", "02/b"])
    }


def test_long_form_with_sums_and_several_targets():
    options = TableOptions(target=["y", "z"], series="store", aggregate="sum")
    table = read_table(build_long_table(), options)
    first_values = {s.name: s.values[0] for s in table.series}
    assert first_values == {"01/y": 1, "02/y": 5, "01/z": 2, "02/z": 2}


def test_spellings_of_one_series_name_are_merged():
    frame = FRAME.assign(unique_id=["be", "BE", " BE ", "BE.", "ＢＥ", "BE"])
    table = read_table(frame, TableOptions())
    assert_sales(table)
    assert table.series[0].name == "BE"


def test_similar_names_that_share_a_date_are_different_series():
    frame = pd.concat([FRAME[:1].assign(unique_id="be"), FRAME.assign(unique_id="BE")])
    table = read_table(frame, TableOptions())
    assert [(s.name, len(s.values)) for s in table.series] == [("be", 1), ("BE", 6)]
    assert "'be', 'BE'" in table.reading["notes"][0]
    assert "one row" in table.reading["notes"][1]


def test_series_that_share_no_dates():
    frame = FRAME.assign(ticker=list("aaabbb"))
    table = read_table(frame, TableOptions())
    assert [(s.name, s.times[0]) for s in table.series] == [("a", DAYS[0]), ("b", DAYS[3])]
    assert_sales(read_table(frame, TableOptions(series="none")))


def test_date_columns_are_melted(read_content):
    content = "Country,2019,2020,2021,2022\nPeru,5,7,6,9\nChad,1,,3,8\n"
    table = read_content(content)
    assert table.frequency == "YS-JAN"
    assert_array_equal(table.series[1].values, [1, NAN, 3, 8])
    reread = read_content(content, **dataclasses.asdict(table.options))
    assert [series.name for series in reread.series] == ["Peru", "Chad"]


@pytest.mark.parametrize("prefix", ["V", "d_"])
def test_one_series_in_each_row(read_content, prefix):
    values = np.random.default_rng(0).integers(1, 999, (3, 12)).astype(float)
    values[0, 9:] = NAN
    header = [f"{prefix}{number}" for number in range(2, 14)]
    table = read_content(pd.DataFrame(values, pd.Index(list("abc"), name="V1"), header).to_csv())
    assert {series.name: series.values.tolist() for series in table.series} == {
        "a": values[0, :9].tolist(),
        "b": values[1].tolist(),
        "c": values[2].tolist(),
    }


def test_descending_years_in_the_header(read_content):
    table = read_content("geo\t2021 \t2020 \t2019 \nAT\t7 p\t6 \t4 b\nBE\t: \t3 \t9 \n")
    assert_array_equal([series.values for series in table.series], [[4, 6, 7], [9, 3, NAN]])


@pytest.mark.parametrize("month_format", ["%b", "%m月"])
def test_month_columns_are_melted(read_content, month_format):
    months = pd.date_range("2022", periods=30, freq="MS")
    values = np.append(np.arange(30.0) ** 2, [NAN] * 6).reshape(3, 12)
    years = pd.Index([2022, 2023, 2024], name="Year")
    (series,) = read_content(
        pd.DataFrame(values, years, months[:12].strftime(month_format)).to_csv()
    ).series
    assert list(series.times) == list(months)
    assert_array_equal(series.values, np.arange(30) ** 2)


def test_reading_round_trips_through_yaml(read_content):
    reading = read_content(CLEAN_CSV.replace("2024-01-15,6.0\n", "")).reading
    assert yaml.safe_load(yaml.safe_dump(reading)) == reading
    assert list(reading.values())[:6] == [5, 1, "2024-01-13", "2024-01-18", 0, 6.7]
    assert reading["gaps"] == 1


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        ("date,sales\n", {}, "no data rows"),
        (CLEAN_CSV, {"target": "sale"}, "Did you mean 'sales'"),
        (CLEAN_CSV, {"target": 7}, "data.target=7"),
        (CLEAN_CSV, {"target": "date"}, "not a column of numbers"),
        (CLEAN_CSV, {"target": "sales", "time": "sales"}, "different columns"),
        (CLEAN_CSV, {"aggregate": "max"}, "sum or mean"),
        (CLEAN_CSV, {"frequency": "often"}, "data.frequency=often"),
        (CLEAN_CSV, {"encoding": "klingon"}, "data.encoding=klingon"),
        (CLEAN_CSV, {"date_format": "%Q"}, "data.date_format"),
        (CLEAN_CSV + "2024-01-18,1\n", {}, "Rows 7 and 8 .*data.aggregate=sum"),
        (CLEAN_CSV + "2024-01-18,8\n", {}, "Delete the incorrect row(?!.*sum)"),
        (CLEAN_CSV + "2024-01-19,1e300\n", {}, r"row 8.*data.missing=1e\+300"),
        (CLEAN_CSV + "2024-01-19,6901234567890\n", {}, "6901234567890 in row 8"),
        (CLEAN_CSV, {"absent": "drop"}, "zero or missing"),
        (CLEAN_CSV + "2024-01-19,1,234\n", {}, "Row 8 has more cells"),
        (CLEAN_CSV + "2024-02-30,1\n", {}, "'2024-02-30' in row 8"),
        (CLEAN_CSV + "2204-01-19,1\n", {}, "Correct the date"),
        (CLEAN_CSV + "2204-01-19,1\n", {"frequency": "s"}, "30,000,000 steps"),
        (CLEAN_CSV + '"2024-01-19,1\n', {}, "unmatched quote"),
        (CLEAN_CSV.replace("2024-01-15", ""), {}, "row 4"),
        ("a,b\n1,5\n4,2\n", {}, "data.target=NAME"),
        ("y,y\n1,5\n4,2\n", {"target": "y"}, r"'y \(0\)', 'y \(1\)'"),
        (CLEAN_CSV.encode("utf-16-le"), {}, "data.encoding=utf-16"),
        (gzip.compress(CLEAN_CSV.encode(), mtime=0)[:-9], {}, "damaged"),
        (b"PK\x03\x04 and no more", {}, "damaged"),
        (b"PAR1 and no more", {}, "damaged"),
        pytest.param("1," * 20_001, {}, "20,000 columns", id="columns"),
    ],
)
def test_invalid_input_is_rejected(read_content, content, options, message):
    with pytest.raises(UserError, match=message):
        read_content(content, **options)


@pytest.mark.parametrize("extra", [",5", ",,5", ",5,6,7"])
def test_long_row_is_rejected_at_chunk_boundaries(read_content, monkeypatch, extra):
    monkeypatch.setattr(files, "CHUNK_CELLS", 1)
    for long_row in range(files.CHUNK_ROWS - 3, files.CHUNK_ROWS + 1):
        rows = ["1,4" + extra * (n == long_row) for n in range(files.CHUNK_ROWS + 5)]
        with pytest.raises(UserError, match=rf"[Rr]ow {long_row + 2} has"):
            read_content("a,b\n" + "\n".join(rows), target="b")


def test_size_limit_applies_to_decompressed_size(read_content, monkeypatch):
    monkeypatch.setattr(frames, "MAX_BYTES", 1000)
    with pytest.raises(UserError, match="1,000 bytes"):
        read_content(gzip.compress(b"1\n" * 1000, mtime=0))


def test_missing_file(tmp_path):
    with pytest.raises(UserError, match=r"data\.file"):
        read_table(tmp_path / "absent.csv", TableOptions())


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    cents=st.lists(st.integers(-(10**10), 10**10), min_size=2, max_size=12),
    marks=st.sampled_from([",.", ".,", " ,", "'."]),
    template=st.sampled_from(["{}", "${}", "{} €", "{}%"]),
    separator=st.sampled_from(",;\t"),
)
def test_formatted_numbers_round_trip(read_content, cents, marks, template, separator):
    cells = [
        template.format(f"{n / 100:,.2f}".translate(str.maketrans(",.", marks))) for n in cents
    ]
    assert_allclose(
        read_content(format_column(cells, separator)).series[0].values, np.array(cents) / 100
    )


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(st.integers(0, len(CLEAN_CSV)), st.text(',;"\n\r 019-/:.ae年', max_size=4)))
)
def test_corrupt_file_is_read_or_rejected_with_one_line(read_content, edits):
    content = CLEAN_CSV
    for index, text in edits:
        content = content[:index] + text + content[index + 2 :]
    try:
        table = read_content(content)
    except UserError as error:
        assert "\n" not in str(error)
    else:
        assert all(np.isfinite(series.values).any() for series in table.series)


@pytest.mark.skipif("HEEDFUL_DATA" not in os.environ, reason="needs the real tables")
@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("airline-passengers.csv", {}, (144, "1949-01-01", "1960-12-01", 0, 280.299, "MS")),
        ("Airlines+Data.xlsx", {}, (96, "1995-01-01", "2002-12-01", 0, 213.708, "MS")),
        ("co2.csv", {}, (2284, "1958-03-29", "2001-12-29", 59, 340.142, "W-SAT")),
        ("electricity-short.csv", {}, (6720, "2016-10-22", "2018-12-23 23:00", 0, 50.867, "h")),
        ("multiTimeline.csv", {}, (205, "2015-05-03", "2019-03-31", 0, 22.961, "W-SUN")),
        ("heartpy_data.csv", {}, (2483, None, None, 0, 514.823, None)),
        (
            "HistoricalQuotes.csv",
            {"target": "Close/Last"},
            (2518, "2010-03-01", "2020-02-28", 0, 114.770, "B"),
        ),
        (
            "bikes.csv",
            {"target": "Berri 1", "encoding": "latin1"},
            (310, "2012-01-01", "2012-11-05", 0, 2985.048, "D"),
        ),
        (
            "600519.csv",
            {"target": "收盘价", "encoding": "gbk"},
            (4581, "2001-08-27", "2020-07-15", 0, 254.377, "B"),
        ),
        (
            "AirQualityUCI.csv",
            {"target": "CO(GT)", "missing": -200},
            (9357, "2004-03-10 18:00", "2005-04-04 14:00", 1683, 2.153, "h"),
        ),
    ],
)
def test_real_tables(name, options, expected):
    rows, first, last, missing, mean, frequency = expected
    table = read_table(Path(os.environ["HEEDFUL_DATA"], "tables", name), TableOptions(**options))
    reading = table.reading
    assert (reading["rows"], reading["missing"], table.frequency) == (rows, missing, frequency)
    assert pd.Timestamp(reading["first_time"]).value == pd.Timestamp(first).value
    assert pd.Timestamp(reading["last_time"]).value == pd.Timestamp(last).value
    assert reading["mean"] == pytest.approx(mean, abs=5e-4)
    assert sum(len(series.values) for series in table.series) == rows
