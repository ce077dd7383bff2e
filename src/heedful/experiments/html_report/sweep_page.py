"""The report of several runs."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from heedful.experiments.chart_data import MAX_CHARTED_RANKINGS
from heedful.experiments.compare import Comparison
from heedful.experiments.html_report.figures import embed_ranking_figures
from heedful.experiments.html_report.page import Page
from heedful.experiments.summaries import RunSummary
from heedful.experiments.tables import Table, build_document, build_setting_cells, join_first
from heedful.storage.runs import Run


def _describe_values(summaries: list[RunSummary], key: str) -> str:
    """List the distinct values of `key`, or give their range if there are many numbers."""
    cells = set(build_setting_cells([summary.settings.get(key) for summary in summaries]))
    texts = [x.text for x in sorted(cells, key=lambda cell: (cell.number or 0, cell.text))]
    if len(texts) > 8 and all(cell.number is not None for cell in cells):
        return f"{len(texts)} values, from {texts[0]} to {texts[-1]}"
    return join_first(texts, 20, ", ")


def _arrange_columns(table: Table, metric: str) -> Table:
    """Put `metric` beside the rank, where a phone shows it. The commands replace the run names."""
    order = dict.fromkeys([0, table.header.index(metric), *range(len(table.header) - 1)])
    rows = [[row[index] for index in order] for row in table.rows]
    return replace(table, header=[table.header[index] for index in order], rows=rows)


def build_sweep_page(comparison: Comparison, format_command: Callable[[Run], str]) -> Page:
    """`format_command` returns the command that reproduces a run."""
    document, groups = build_document(comparison), []
    for index, (ranking, table) in enumerate(
        zip(comparison.rankings, document.tables, strict=True)
    ):
        groups.append(
            {
                "table": _arrange_columns(table, comparison.objective.metric),
                "commands": [
                    [format_command(x.run) for x in row.summaries] for row in ranking.rows
                ],
                "figures": embed_ranking_figures(ranking) if index < MAX_CHARTED_RANKINGS else {},
            }
        )
    readable = [summary for summary in comparison.summaries if summary.settings]
    shared_keys = [
        key
        for key, value in (readable[0].settings.items() if readable else ())
        if all(summary.settings.get(key) == value for summary in readable)
    ]
    variables = {
        "status_counts": Counter(summary.status for summary in comparison.summaries),
        "objective": comparison.objective,
        "document": document,
        "groups": groups,
        "differing_settings": {key: _describe_values(readable, key) for key in comparison.keys},
        "shared_settings": {key: _describe_values(readable[:1], key) for key in shared_keys},
    }
    return Page("sweep.html", variables)
