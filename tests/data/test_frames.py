"""Each file format loads as the frame that was saved."""

import json

import pandas as pd
import pytest

from heedful.data.frames import detect_format, load_json, load_parquet, load_workbook
from heedful.errors import UserError

FRAME = pd.DataFrame({"en": ["NA", "007"], "fr": ["né", "1.50"]})
RECORDS = FRAME.to_dict("records")


@pytest.mark.parametrize(
    "content",
    [FRAME.to_json(orient=orient) for orient in ("records", "columns", "split", "table")]
    + [FRAME.to_json(orient="records", lines=True), json.dumps(FRAME.to_dict("list"))],
)
def test_json_layouts(tmp_path, content):
    path = tmp_path / "a.json"
    path.write_text(content, encoding="utf-8-sig")
    assert detect_format(path) == "json"
    assert load_json(path)[["en", "fr"]].to_dict("records") == RECORDS


@pytest.mark.parametrize(("content", "message"), [('{"a": 1}\n{"a"}', "Line 2"), ("5", "table")])
def test_invalid_json_is_rejected(tmp_path, content, message):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(UserError, match=message):
        load_json(tmp_path / "a.json")


def test_binary_formats_are_detected_by_content(tmp_path):
    FRAME.to_excel(tmp_path / "a.xlsx", sheet_name="pairs", index=False)
    path = (tmp_path / "a.xlsx").rename(tmp_path / "a.csv")
    assert detect_format(path) == "excel"
    assert load_workbook(path)["pairs"][0].tolist() == ["en", "NA", "007"]
    FRAME.to_parquet(path)
    assert detect_format(path) == "parquet"
    assert load_parquet(path).to_dict("records") == RECORDS
