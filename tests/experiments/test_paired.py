"""`compare --paired`."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sacrebleu import BLEU
from sacrebleu.significance import PairedTest
from scipy.stats import ttest_rel

from heedful.experiments.significance import compute_diebold_mariano_p_value

TRANSLATOR = Path(__file__).parents[1] / "fixtures" / "format_2" / "translator"


def run_paired(cli, *runs):
    status, output, error = cli("compare", *runs, "--paired", "--csv")
    assert status == 0, error
    return pd.read_csv(io.StringIO(output), index_col="metric")


@pytest.fixture
def write_forecaster(write_run):
    def write_forecaster(name, errors, horizon=1, actual=5.0):
        run = write_run(name, {"val/loss": 1.0}, {"model.kind": "forecaster"})
        origins = np.repeat(np.arange(len(errors)), horizon)
        times = origins + np.tile(np.arange(horizon), len(errors))
        columns = ["forecast", "median", "lower_80", "upper_80"]
        frame = pd.DataFrame(dict.fromkeys(columns, actual + np.repeat(errors, horizon)))
        frame = frame.assign(origin=origins, time=times, series="NA", actual=actual)
        frame.sample(frac=1, random_state=len(name)).to_csv(run / "backtest.csv", index=False)
        return run

    return write_forecaster


def test_translators_get_sacrebleus_bootstrap(cli):
    a, b = (Path(shutil.copytree(TRANSLATOR, name)) for name in "ab")
    assert run_paired(cli, a, b)["p_value"].tolist() == [1, 1]
    references = (a / "test_translations.txt").read_text(encoding="utf-8").splitlines()
    hypotheses = [text[::-1] for text in references[:3]] + references[3:]
    (b / "test_translations.txt").write_text("\n".join(hypotheses) + "\n", encoding="utf-8")
    systems = [("a", references), ("b", hypotheses)]
    _, results = PairedTest(systems, {"": BLEU(tokenize="zh")}, [references], "bs")()
    actual, expected = run_paired(cli, a, b).loc["test/bleu"], results["BLEU"][1]
    assert [actual["score_b"], actual["p_value"]] == pytest.approx(
        [expected.score, expected.p_value]
    )


@pytest.mark.slow
def test_translators_are_scored_as_in_training(cli, train):
    """The test file repeats a source with another reference, and has one training source."""
    pairs = [f"a {i} b c\t{i} a b c" for i in range(40)]
    Path("train.tsv").write_text("\n".join(pairs[:30]))
    Path("test.tsv").write_text("\n".join([*pairs[29:], "a 35 b c\tb b b b a c"]))
    files = "data.file=train.tsv", "data.test_file=test.tsv"
    run = train("experiment=translate", *files, "model=tiny", "trainer.max_steps=4")
    copy = shutil.copytree(run, "copy")
    assert "of 10 sentences" in cli("compare", run, copy, "--paired")[1]
    expected = [run.metrics["test/bleu"], run.metrics["test/chrf"]]
    assert run_paired(cli, run, copy)["score_a"].tolist() == pytest.approx(expected)
    assert expected[1] > 0


def test_one_step_forecasts_get_the_paired_t_test(cli, write_forecaster):
    a, b = np.random.default_rng(0).normal(size=(2, 30)) * [[1], [3]]
    runs = write_forecaster("a", a), write_forecaster("bb", b)
    expected = [ttest_rel(abs(a) ** power, abs(b) ** power).pvalue for power in (1, 2)]
    assert run_paired(cli, *runs)["p_value"].tolist() == pytest.approx(expected)
    assert "A is better" in cli("compare", *runs, "--paired")[1]


@pytest.mark.parametrize(("origin_count", "horizon"), [(8, 7), (30, 7), (200, 7), (100, 24)])
def test_overlapping_forecasts_rarely_give_a_false_positive(origin_count, horizon):
    """Equally good forecasters, whose loss differences share noise when their horizons overlap."""
    noise = np.random.default_rng(0).normal(size=(1000, origin_count + horizon - 1))
    differences = np.lib.stride_tricks.sliding_window_view(noise, horizon, 1).sum(2)
    p_values = np.array([compute_diebold_mariano_p_value(row, horizon) for row in differences])
    assert np.mean(p_values < 0.05) < 0.07


def test_runs_that_cannot_be_paired_are_refused(cli, write_forecaster, write_run):
    errors = np.arange(4.0)
    run = write_forecaster("a", errors, horizon=4)
    for others, reason in [
        ([], "two runs"),
        ([write_run("unfinished")], "finished runs"),
        ([TRANSLATOR], "two translators or two forecasters"),
        ([write_run("old", {"val/loss": 1.0}, {"model.kind": "forecaster"})], "no backtest.csv"),
        ([write_forecaster("other", errors, horizon=4, actual=6.0)], "one backtest"),
        ([write_forecaster("short", errors, horizon=4)], "data.test_rows"),
    ]:
        status, _, error = cli("compare", run, *others, "--paired")
        assert (status, reason in error) == (2, True), error
