"""A comparison as tables of formatted cells, which every output format renders."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev

from heedful.experiments.compare import Comparison, Ranking, SeedGroup
from heedful.experiments.significance import SIGNIFICANCE_LEVEL
from heedful.experiments.summaries import RunSummary, find_differing_keys

_MAIN_TEST_METRICS = [f"test/{name}" for name in "bleu chrf exact_match mse mae mase".split()]


@dataclass(frozen=True)
class Cell:
    """`text` is displayed. `number` is for sorting and spreadsheets, and `std` is over seeds."""

    text: str
    number: float | None = None
    std: float | None = None


@dataclass
class Table:
    header: list[str]
    rows: list[list[Cell]]
    title: str = ""
    note: str = ""


@dataclass
class Document:
    """Tables, with a line of text before them and lines of text after them."""

    tables: list[Table]
    introduction: str = ""
    footnotes: list[str] = field(default_factory=list)


def to_one_line(text: str) -> str:
    """Replace line breaks and control characters with spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


def build_number_cell(value: float | None, format_spec: str = "") -> Cell:
    """Format `value`, by default to four significant digits and with no positive exponent."""
    if value is None or not math.isfinite(value):
        return Cell("")
    return Cell(
        format(value, format_spec or (",.0f" if 1e3 <= abs(value) < 1e12 else ".4g")), value
    )


def format_distinctly(values: Iterable[float], min_digits: int) -> dict[float, str]:
    """Format each value with the fewest significant digits that tell it from the others."""
    texts: dict[float, str] = {}
    remaining = set(values)
    for digits in range(min_digits, 18):
        # Parsing and formatting again gives "120" in place of "1.2e+02".
        candidates = {x: repr(float(f"{x:.{digits}g}")).removesuffix(".0") for x in remaining}
        texts |= candidates
        counts = Counter(candidates.values())
        remaining = {value for value, text in candidates.items() if counts[text] > 1}
    return texts


def build_setting_cells(values: Sequence[object]) -> list[Cell]:
    """Format the values of one key, as they would be written in an override."""
    float_texts = format_distinctly((value for value in values if isinstance(value, float)), 4)

    def build_cell(value: object) -> Cell:
        if isinstance(value, bool) or value is None:
            return Cell({True: "true", False: "false", None: "null"}[value])
        if isinstance(value, float):
            return Cell(float_texts[value], value)
        return Cell(str(value), value if isinstance(value, int) else None)

    return list(map(build_cell, values))


def build_metric_cell(row: SeedGroup, metric: str) -> Cell:
    """Format the mean over seeds and, with several seeds, their standard deviation."""
    values = row.get_values(metric)
    mean = build_number_cell(fmean(values) if values else None)
    if len(values) < 2 or mean.number is None:
        return mean
    std = stdev(values)
    return Cell(f"{mean.text} ± {std:{'.2g' if std < 99 else ',.0f'}}", mean.number, std)


def format_settings(summary: RunSummary, keys: Sequence[str]) -> str:
    """Return `key=value` for each of `keys` that the run sets."""
    keys = [key for key in keys if summary.settings.get(key) is not None]
    pairs = [f"{key}={build_setting_cells([summary.settings[key]])[0].text}" for key in keys]
    return join_first(pairs, 8, ", ")


def join_first(names: Sequence[str], max_count: int, separator: str) -> str:
    """Join the first `max_count` names, and say how many more there are."""
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return separator.join(names[:max_count]) + suffix


def _describe_significance(p_values: Sequence[float | None]) -> str:
    if len(p_values) < 2:
        return ""
    if p_values[1] is None:
        return "With one seed, the gap between the leaders may be noise. Add seed=0,1,2."
    method = f"(p is Welch's t-test against row 1, at the level {SIGNIFICANCE_LEVEL})"
    ranks = [str(i) for i, p in enumerate(p_values, 1) if p is not None and p > SIGNIFICANCE_LEVEL]
    if not ranks:
        return f"Row 1 leads by more than the seeds' spread explains {method}."
    noun = "rows" if len(ranks) > 1 else "row"
    return f"Row 1 is within noise of {noun} {join_first(ranks, 12, ', ')} {method}."


def _select_test_metrics(ranking: Ranking) -> list[str]:
    names = {name for x in ranking.summaries for name in x.metrics if name.startswith("test/")}
    return [name for name in _MAIN_TEST_METRICS if name in names] or sorted(names)[:6]


def _build_table(comparison: Comparison, ranking: Ranking, title: str) -> Table:
    rows, p_values = ranking.rows, ranking.compute_p_values()
    columns = [("", [Cell(str(rank), rank) for rank in range(1, len(rows) + 1)])]
    columns += [(key, build_setting_cells(ranking.get_setting_values(key))) for key in ranking.keys]
    for metric in dict.fromkeys([ranking.objective.metric, *_select_test_metrics(ranking)]):
        columns.append((metric, [build_metric_cell(row, metric) for row in rows]))
    if any(p_value is not None for p_value in p_values):
        columns.append(("p", [build_number_cell(p_value, ".2g") for p_value in p_values]))
    for name, metric, format_spec in (
        ("parameters", "model/parameters", ",.0f"),
        ("seconds", "train/seconds", ".1f"),
    ):
        columns.append(
            (name, [build_number_cell(x.compute_mean(metric), format_spec) for x in rows])
        )
    run_names = [[comparison.get_run_name(x.run) for x in row.summaries] for row in rows]
    columns.append(("runs", [Cell(join_first(names, 5, " ")) for names in run_names]))
    header, cells = zip(*columns, strict=True)
    table_rows = [list(row) for row in zip(*cells, strict=True)]
    return Table(list(header), table_rows, title, _describe_significance(p_values))


def _build_group_titles(comparison: Comparison) -> list[str]:
    rankings = comparison.rankings
    if len(rankings) < 2:
        return [""] * len(rankings)
    examples = [ranking.summaries[0] for ranking in rankings]
    keys = [x for x in find_differing_keys(examples) if x in comparison.grouping_keys]
    labels = [format_settings(summary, keys) for summary in examples]
    return [
        f"Group {number}: {label or 'the content of the data differs'}"
        + (" (its content differs)" if label and labels.count(label) > 1 else "")
        for number, label in enumerate(labels, 1)
    ]


def build_document(comparison: Comparison) -> Document:
    """Return one table for each ranking, and one footnote for each run that has no results."""
    titles = _build_group_titles(comparison)
    tables = [_build_table(comparison, *x) for x in zip(comparison.rankings, titles, strict=True)]
    footnotes = []
    for summary in comparison.unranked:
        settings = format_settings(summary, comparison.keys)
        name = comparison.get_run_name(summary.run)
        parts = f"{summary.status}: {name}", settings and f"({settings})", summary.reason
        footnotes.append(" ".join(filter(None, parts)))
    return Document(tables, comparison.describe_groups(), footnotes)
