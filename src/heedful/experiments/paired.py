"""Paired significance tests on the test predictions of two runs."""

from itertools import zip_longest
from typing import Any, NamedTuple

lazy import pandas as pd
lazy from sacrebleu import BLEU, CHRF
lazy from sacrebleu.significance import PairedTest

from heedful.errors import UserError
from heedful.experiments.compare import Comparison
from heedful.experiments.objective import Objective
from heedful.experiments.predictions import parse_times, read_backtest, read_translations
from heedful.experiments.significance import SIGNIFICANCE_LEVEL, compute_diebold_mariano_p_value
from heedful.experiments.tables import Cell, Document, Table, build_number_cell
from heedful.storage.runs import Run

BOOTSTRAP_SAMPLE_COUNT = 1000


class PairedScores(NamedTuple):
    metric: str
    score_a: float
    score_b: float
    p_value: float


def _test_translators(a: Run, b: Run, trust: bool) -> tuple[list[PairedScores], str]:
    first, second = read_translations(a, trust), read_translations(b, trust)
    if first.pairs != second.pairs:
        raise UserError(f"--paired needs one test set, but {a} and {b} have different ones.")
    metrics = {
        "test/bleu": BLEU(tokenize=first.bleu_tokenizer, force=True),
        "test/chrf": CHRF(),
    }
    seen_sources = first.seen_sources | second.seen_sources
    sentences_a, sentences_b = (x.group_by_source(seen_sources) for x in (first, second))
    systems: Any = [
        ("A", [sentence.hypothesis for sentence in sentences_a]),
        ("B", [sentence.hypothesis for sentence in sentences_b]),
    ]
    # sacreBLEU takes one stream for each reference, with None where a source has fewer.
    reference_streams = list(zip_longest(*(sentence.references for sentence in sentences_a)))
    test = PairedTest(systems, metrics, reference_streams, "bs", BOOTSTRAP_SAMPLE_COUNT)
    results: dict[str, Any] = test()[1]
    del results["System"]
    # For equal scores sacreBLEU counts no larger difference, and so gives its smallest p-value.
    scores = [
        PairedScores(metric, x.score, y.score, 1.0 if x.score == y.score else y.p_value)
        for metric, (x, y) in zip(metrics, results.values(), strict=True)
    ]
    sample_count, sentence_count = BOOTSTRAP_SAMPLE_COUNT, len(sentences_a)
    return scores, f"paired bootstrap, {sample_count:,} resamples of {sentence_count:,} sentences"


def _test_forecasters(a: Run, b: Run) -> tuple[list[PairedScores], str]:
    keys = ["series", "origin", "time", "actual"]
    first, second = (read_backtest(run).dropna(subset="actual") for run in (a, b))
    both = first.merge(second, on=keys, suffixes=("_a", "_b"))
    if not len(both) == len(first) == len(second):
        raise UserError(f"--paired needs one backtest, but {a} and {b} have different ones.")
    origins = parse_times(both["origin"].astype("category"))
    origin_count = origins.nunique()
    overlap = int(both.groupby(["series", "time"], observed=True).size().max())
    if origin_count <= overlap:
        raise UserError(
            f"The Diebold-Mariano test needs more than {overlap} forecast origins, and these "
            f"backtests have {origin_count}. Train with a larger data.test_rows."
        )
    scores = []
    for metric, column, power in (("mae", "median", 1), ("mse", "forecast", 2)):
        loss_a, loss_b = ((both[f"{column}_{x}"] - both["actual"]).abs() ** power for x in "ab")
        differences = (loss_a - loss_b).groupby(origins).sum().to_numpy()
        p_value = compute_diebold_mariano_p_value(differences, overlap)
        scores.append(PairedScores(metric, loss_a.mean(), loss_b.mean(), p_value))
    return scores, f"Diebold-Mariano test over {origin_count:,} origins, in the data's own units"


def _build_row(scores: PairedScores) -> list[Cell]:
    compute_cost = Objective.from_metric(scores.metric).compute_cost
    winner = "A" if compute_cost(scores.score_a) < compute_cost(scores.score_b) else "B"
    return [
        Cell(scores.metric),
        *map(build_number_cell, (scores.score_a, scores.score_b, scores.score_b - scores.score_a)),
        build_number_cell(scores.p_value, ".2g"),
        Cell(f"{winner} is better" if scores.p_value <= SIGNIFICANCE_LEVEL else "within noise"),
    ]


def run_paired_test(comparison: Comparison, trust: bool = False) -> tuple[Document, pd.DataFrame]:
    """Test the two runs of `comparison`. Return the results as a document and as a data frame."""
    if len(comparison.summaries) != 2:
        raise UserError(f"--paired takes two runs, not {len(comparison.summaries)}.")
    if comparison.unranked:
        summary = comparison.unranked[0]
        raise UserError(f"--paired takes finished runs, but {summary.run} is {summary.status}.")
    a, b = (summary.run for summary in comparison.summaries)
    match [summary.settings.get("model.kind") for summary in comparison.summaries]:
        case ["translator", "translator"]:
            scores, method = _test_translators(a, b, trust)
        case ["forecaster", "forecaster"]:
            scores, method = _test_forecasters(a, b)
        case kinds:
            raise UserError(f"--paired takes two translators or two forecasters, not {kinds}.")
    table = Table(
        header=["metric", "A", "B", "B - A", "p", f"at the level {SIGNIFICANCE_LEVEL}"],
        rows=list(map(_build_row, scores)),
        title=f"A is {comparison.get_run_name(a)}, and B is {comparison.get_run_name(b)}.",
        note=f"Method: {method}. It does not measure the variation between seeds.",
    )
    return Document([table]), pd.DataFrame(scores).assign(run_a=str(a), run_b=str(b))
