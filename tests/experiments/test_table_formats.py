"""`compare --output` in each format."""

from pathlib import Path

import openpyxl
import pytest

SPECIAL_TEXT = "=1+1 a|b <i> 50% \\x_{y} & 中文\x07"


@pytest.fixture(autouse=True)
def runs(write_run, monkeypatch):
    monkeypatch.setattr("heedful.cli.comparison.save", lambda _: None)
    for index, loss in enumerate([1.0, 1.2, 2.0, 2.4]):
        settings = {"seed": index % 2, "name": SPECIAL_TEXT if index < 2 else "plain_name"}
        write_run(f"runs/{index}", {"val/loss": loss}, settings)


def write_table(cli, name):
    assert cli("compare", "runs", "--output", name)[0] == 0
    return Path(name)


def test_markdown_escapes_text(cli):
    lines = write_table(cli, "table.md").read_text(encoding="utf-8").splitlines()
    assert r"| =1+1 a\|b \<i\> 50% \\x\_{y} \& 中文  | 1.1 ± 0.14 |" in lines[4]
    assert "| plain_name " in lines[5]


def test_latex_escapes_text(cli):
    text = write_table(cli, "table.tex").read_text(encoding="utf-8")
    assert r"a\textbar{}b \textless{}i\textgreater{} 50\% \textbackslash{}x\_\{y\} \& 中文" in text
    assert r"1.1 $\pm$ 0.14" in text and r"\begin{tabular}{rlrrlll}" in text


def test_a_workbook_has_numbers_and_no_formulas(cli):
    workbook = openpyxl.load_workbook(write_table(cli, "table.xlsx"))
    header, first_row, *_ = workbook["Summary"].values
    assert header[1:4] == ("name", "val/loss", "val/loss std")
    assert first_row[1:4] == (SPECIAL_TEXT[:-1] + " ", 1.1, pytest.approx(0.02**0.5))
    assert workbook["Data"].max_row == 5
    assert all(cell.data_type != "f" for sheet in workbook for row in sheet for cell in row)


@pytest.mark.parametrize("name", ["table.csv", "table.md", "table.tex", "table.xlsx"])
def test_only_an_earlier_comparison_is_replaced(cli, name):
    write_table(cli, name)
    path = write_table(cli, name)
    path.write_text("date,sales\n")
    status, _, error = cli("compare", "runs", "--output", name)
    assert (status, "did not write it" in error, path.read_text()) == (2, True, "date,sales\n")


@pytest.mark.parametrize("options", [["table.txt"], ["table"], ["table.tex", "--csv"]])
def test_an_unknown_or_contradictory_format_is_refused(cli, options):
    assert cli("compare", "runs", "--output", *options)[0] == 2
    assert not Path(options[0]).exists()
