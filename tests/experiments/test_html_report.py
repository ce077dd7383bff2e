"""The content of `heedful report`, checked without a browser."""

import base64
import gzip
import hashlib
import json
import shlex
import shutil
from pathlib import Path

import lxml.etree
import lxml.html
import numpy as np
import pandas as pd
import pytest
from helpers import requires_posix

import heedful
from heedful.spreadsheets import to_csv

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format_2"
MARKUP = "</script><img src=x onerror=alert(1)> {{ 7*7 }} $x$ 中文"


def read_report(path):
    """Return the page, and the data of its script."""
    page = lxml.html.fromstring(Path(path).read_text(encoding="utf-8"))
    compressed = base64.b64decode(page.get_element_by_id("compressed-data").text)
    return page, json.loads(gzip.decompress(compressed))


def decode_part(series, part_name, index):
    part = series["parts"][part_name]
    frame = pd.DataFrame(part["columns"], dtype=float) / 10 ** series["decimals"][index]
    frame["time"] = np.array(series["times"])[np.cumsum(part["timeSteps"])]
    return frame[slice(*part["offsets"][index : index + 2])]


@pytest.fixture
def skip_figures(monkeypatch):
    monkeypatch.setattr("heedful.experiments.html_report.figures._embed_plots", lambda _: {})


def test_a_sweep_report_is_self_contained_and_keeps_text_as_text(cli, write_run):
    for name, loss in (("plain", 2.0), (f"{MARKUP}\x07", 1.0)):
        write_run(f"my runs/{loss}; ls", {"val/loss": loss}, {"name": name})
    status, output, _ = cli("report", "my runs")
    assert (status, Path(output.strip())) == (0, Path("my runs/report.html").absolute())
    page, _ = read_report(output.strip())
    rank, loss, name, *_, command = page.xpath("//table[@class='sortable']/tbody/tr[1]/td")
    assert (rank.text, loss.get("data-number"), name.text[:-1]) == ("1", "1.0", MARKUP)
    assert shlex.split(command.text_content()) == ["heedful", "reproduce", "my runs/1.0; ls"]
    assert page.xpath("//img/@alt") == ["Heat map", "Validation curves"]
    for url in page.xpath("//@src | //@href"):
        svg = base64.b64decode(url.removeprefix("data:image/svg+xml;base64,"), validate=True)
        assert lxml.etree.fromstring(svg).tag.endswith("svg")
    _, script = page.xpath("//script")
    script_hash = base64.b64encode(hashlib.sha256(script.text.encode()).digest()).decode()
    (policy,) = page.xpath("//meta[@http-equiv]/@content")
    assert policy.startswith("default-src 'none'") and script_hash in policy


@pytest.mark.usefixtures("skip_figures")
def test_a_report_replaces_only_an_earlier_report(cli, write_run):
    write_run("runs/0", {"val/loss": 1.0})
    write_run("runs/1")
    assert heedful.report("runs", "out.html") == heedful.report("runs", "out.html")
    Path("index.html").write_text("<!DOCTYPE html>\nmine")
    for output in ("index.html", "runs/0/metrics.json", "out.pdf"):
        assert cli("report", "runs", "--output", output)[0] == 2
    assert Path("index.html").read_text().endswith("mine")
    assert "unfinished" in read_report(heedful.report("runs/1"))[0].text_content()


@requires_posix
def test_the_default_output_does_not_follow_a_link(cli, write_run):
    write_run("runs/0", {"val/loss": 1.0})
    Path("runs/report.html").symlink_to("../outside.html")
    assert (cli("report", "runs")[0], Path("outside.html").exists()) == (2, False)


def test_a_translator_report_has_examples_and_attention():
    run = Path(shutil.copytree(FIXTURES / "translator", "run"))
    translations = (run / "test_translations.txt").read_text(encoding="utf-8").splitlines()
    reference, translations[3] = translations[3], MARKUP  # the fixture's translations are all exact
    (run / "test_translations.txt").write_text("\n".join(translations) + "\n", encoding="utf-8")
    page, data = read_report(heedful.report(run))
    best, worst = ([dd.text for dd in x.xpath("dl[1]/dd")] for x in page.xpath("//section"))
    assert (best[1], best[3]) == (best[2], "100.0")
    assert worst[1:3] == [reference, MARKUP]
    assert page.xpath("//img/@alt") == ["Loss curves", "Validation score"]
    assert np.sum(data["attention"]["cross"]["weights"], -1) == pytest.approx(1, abs=0.03)


@pytest.mark.usefixtures("skip_figures")
def test_examples_are_omitted_if_the_test_set_has_changed():
    config = Path(shutil.copytree(FIXTURES / "translator", "run"), "config.yaml")
    config.write_text(config.read_text().replace("  seed: 0", "  seed: 1"))
    page, _ = read_report(heedful.report("run"))
    assert "has changed" in page.text_content() and not page.xpath("//dl")


@pytest.mark.usefixtures("skip_figures")
def test_the_backtest_is_matched_across_time_zone_offsets_and_escaped_names(train):
    times = pd.date_range("2024-10-24", periods=100, freq="h", tz="Europe/Berlin")  # a clock change
    values = np.arange(100.0) % 7
    names = ["=1+1", "007", MARKUP]
    frame = pd.concat(pd.DataFrame({"time": times, "shop": x, "y": values}) for x in names)
    run = train("data.horizon=3", "data.target=y", "trainer.max_steps=2", frame=frame)
    series = read_report(heedful.report(run))[1]["series"]
    assert sorted(series["names"]) == sorted(names)
    assert np.mean(series["errors"]) == pytest.approx(run.metrics["test/mae"], abs=1e-3)
    for index in range(len(names)):
        assert decode_part(series, "backtest", index)["time"].iloc[-1] == "2024-10-28 02:00:00"


@pytest.mark.usefixtures("skip_figures")
def test_a_forecaster_report_has_each_series_forecast_and_backtest():
    run = Path(shutil.copytree(FIXTURES / "table_forecaster", "run"))
    assert "backtest" not in read_report(heedful.report(run))[1]["series"]["parts"]
    forecast = heedful.load(run).forecast()
    backtest = forecast.assign(time=forecast["time"] - pd.Timedelta(days=7), median=1.0, actual=3.0)
    (run / "backtest.csv").write_text(to_csv(backtest.assign(origin=backtest["time"].min())))
    series = read_report(heedful.report(run))[1]["series"]
    assert series["errors"] == [2, 2]
    for index, name in enumerate(series["names"]):
        for part_name, frame in (("forecast", forecast), ("backtest", backtest)):
            actual, expected = decode_part(series, part_name, index), frame[frame["series"] == name]
            assert actual["time"].tolist() == expected["time"].astype(str).tolist()
            assert actual["upper_80"].tolist() == pytest.approx(
                list(expected["upper_80"]), abs=0.01
            )
        sales = pd.read_csv(run / "sales.csv").query("shop == @name")["sales"]
        assert decode_part(series, "actual", index)["actual"].tolist()[-30:] == list(sales[-30:])
