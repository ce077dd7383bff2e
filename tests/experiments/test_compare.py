"""Grouping, ranking and the charts' data, on runs that are written without training."""

from pathlib import Path

import numpy as np
import pytest
from helpers import requires_posix
from scipy.stats import ttest_ind

import heedful
from heedful.experiments import report
from heedful.experiments.chart_data import build_heat_map
from heedful.experiments.compare import Comparison
from heedful.experiments.significance import compute_welch_p_value
from heedful.experiments.tables import build_setting_cells
from heedful.files import write_json, write_text

SCORES = {"val/loss": 1.0, "val/mae": 1.0, "val/mase": 1.0}


def get_ranked_names(by=None):
    return [Path(run).name for run in heedful.compare("runs", by=by)["run"]]


@pytest.mark.parametrize(
    ("key", "values", "metric", "group_count"),
    [
        ("data.noise", [0.1, 1], "val/mae", 2),
        ("data.periods", [[7], [12]], "val/mae", 2),
        ("data.test_rows", [10, 20], "val/mae", 2),
        ("data.file", ["/a.csv", "/b.csv"], "val/mae", 2),  # there are no hashes to match them
        ("data.window", [10, 20], "val/mae", 1),
        ("data.batch_size", [10, 20], "val/mae", 1),
        ("data.season", [7, 12], "val/mae", 1),
        ("data.season", [7, 12], "val/mase", 2),
        ("model.loss", ["mse", "mae"], "val/mae", 1),
        ("model.loss", ["mse", "mae"], "val/loss", 2),
    ],
)
def test_runs_are_grouped_by_what_is_scored(write_run, key, values, metric, group_count):
    for index, value in enumerate(values):
        write_run(f"runs/{index}", SCORES, {key: value})
    assert heedful.compare("runs", by=metric)["group"].max() == group_count


def test_copies_of_the_data_are_one_row_and_other_content_is_another_group(write_run):
    for seed, (path, digest) in enumerate([("/a.csv", "x"), (r"C:\b.csv", "x"), ("/a.csv", "y")]):
        write_run(f"runs/{seed}", SCORES, {"seed": seed, "data.file": path}, {path: digest})
    rankings = Comparison(["runs"]).rankings
    assert [[len(row.summaries) for row in ranking.rows] for ranking in rankings] == [[2], [1]]


def test_opposite_directions_of_one_corpus_are_not_ranked_together(write_run):
    for source, target in ("de", "en"), ("en", "de"):
        settings = {"data.source": f"/{source}", "data.target": f"/{target}"}
        write_run(f"runs/{source}", SCORES, settings, {f"train/{x}": x for x in (source, target)})
    assert heedful.compare("runs")["group"].tolist() == [1, 2]


def test_a_users_data_module_is_matched_by_its_files_but_not_by_its_directories(write_run):
    for name, file, root in ("a", "a.csv", "/x"), ("b", "b.csv", "/x"), ("c", "a.csv", "/y"):
        settings = {"data._target_": "my.DataModule", "data.labels": file, "data.root": root}
        write_run(f"runs/{name}", SCORES, settings, {"data.labels": "hash"})
    assert heedful.compare("runs")["group"].tolist() == [1, 1, 2]


@pytest.mark.parametrize(("target", "groups"), [(None, [1, 1]), ("my.DataModule", [1, 2])])
def test_a_missing_key_separates_only_the_runs_of_a_users_data_module(write_run, target, groups):
    write_run("runs/a", SCORES, {"data._target_": target})
    write_run("runs/b", SCORES, {"data._target_": target, "data.added_later": 1})
    assert heedful.compare("runs")["group"].tolist() == groups


@pytest.mark.parametrize(
    ("metric", "mode", "best_to_worst"),
    [
        ("val/coverage_80", None, [0.78, 0.9, 1.0, 0.2]),
        ("val/coverage_95", None, [0.94, 1.0, 0.8]),
        ("val/bias", None, [0.01, -0.05, 0.2, -0.9]),
        ("val/bleu", None, [30.0, 20.0]),
        ("val/reward", "max", [2.0, 1.0, float("nan")]),
        ("val/bleu", "min", [20.0, 30.0]),
    ],
)
def test_each_metric_is_ranked_in_its_own_direction(write_run, metric, mode, best_to_worst):
    names = [str(index) for index in reversed(range(len(best_to_worst)))]
    test_metric = metric.replace("val/", "test/")
    for name, value in zip(names, best_to_worst, strict=True):
        settings = {"monitor": metric, "monitor_mode": mode, "model.width": name}
        write_run(f"runs/{name}", {metric: value, test_metric: value}, settings)
    assert get_ranked_names() == get_ranked_names(by=test_metric) == names
    assert report.text(Comparison(["runs"])).splitlines()[1].split()[:2] == ["1", names[0]]


def test_pruned_failed_and_damaged_runs_are_listed(write_run):
    write_run("runs/0", SCORES)
    write_json(write_run("runs/1") / "pruned.json", {"step": 40, "metrics": SCORES})
    write_text(write_run("runs/2") / "failure.txt", "Loss is NaN\n")
    write_text(write_run("runs/3") / "metrics.json", "[1]")
    assert heedful.compare("runs")["status"].tolist() == "finished pruned failed unreadable".split()
    lines = report.text(Comparison(["runs"])).splitlines()
    assert lines[-3:-1] == ["pruned: 1 at step 40", "failed: 2 Loss is NaN"]


def test_welch_p_values_equal_scipys():
    generator = np.random.default_rng(0)
    for _ in range(20):
        a, b = (generator.normal(size=generator.integers(2, 8)) * scale for scale in (1, 3))
        expected = ttest_ind(a, b, equal_var=False).pvalue
        assert compute_welch_p_value(a.tolist(), b.tolist()) == pytest.approx(expected)
    assert compute_welch_p_value([1, 1], [1, 1]) == 1
    assert compute_welch_p_value([1, 1], [2, 2]) == 0
    assert compute_welch_p_value([1], [2, 3]) is None


def test_each_row_is_tested_against_the_best(write_run):
    losses = {1: [1.0, 1.02, 1.01], 2: [1.0, 1.2, 1.1], 4: [1.15, 1.13, 1.16]}
    for heads, values in losses.items():
        for seed, loss in enumerate(values):
            settings = {"seed": seed, "model.heads": heads}
            write_run(f"runs/{heads}{seed}", {"val/loss": loss}, settings)
    p_values = heedful.compare("runs").groupby("model.heads")["p_value"].first()
    assert p_values[4] == pytest.approx(ttest_ind(losses[1], losses[4], equal_var=False).pvalue)
    assert "within noise of row 2 (" in report.text(Comparison(["runs"]))


def test_continuous_settings_get_bins_and_short_labels(write_run):
    for index, lr in enumerate(np.geomspace(1e-4, 1e-1, 30).tolist()):
        write_run(f"runs/{index}", {"val/loss": lr}, {"optimizer.lr": lr, "model.heads": index % 2})
    heat_map = build_heat_map(Comparison(["runs"]).rankings[0])
    assert heat_map.x_axis.labels[::5] == ["0.0001\nto 0.00032", "0.032\nto 0.1"]
    assert (heat_map.costs.shape, heat_map.costs[0, 0]) == ((2, 6), pytest.approx(1e-4))
    assert [x.text for x in build_setting_cells([1 / 3, 0.5])] == ["0.3333", "0.5"]
    assert [x.text for x in build_setting_cells([0.10001, 0.10002])] == ["0.10001", "0.10002"]


def test_one_comparison_does_not_overwrite_anothers_files(write_run, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())
    a, b, c = (write_run(f"runs/{name}", SCORES, {"model.width": name}) for name in "abc")
    for paths, by in (["runs"], None), (["runs"], "mae"), ([a, b], None), ([a, c], None):
        report.save(Comparison(paths, by))
    report.save(Comparison([b, a]))
    assert len(list(Path().rglob("heatmap.png"))) == 4


@requires_posix
def test_a_linked_comparison_directory_is_not_written(cli, write_run):
    write_run("runs/0", SCORES)
    write_text(Path("mine/curves.png"), "mine")
    Path("runs/comparison").symlink_to("../mine")
    status, _, error = cli("compare", "runs")
    assert (status, "symbolic link" in error) == (0, True)
    assert [path.read_text() for path in Path("mine").iterdir()] == ["mine"]
