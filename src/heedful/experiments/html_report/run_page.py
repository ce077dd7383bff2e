"""The report of one run."""

from collections.abc import Callable

from heedful.config.names import flatten
from heedful.console import log
from heedful.errors import UserError
from heedful.experiments.html_report.figures import embed_run_figures
from heedful.experiments.html_report.page import Page
from heedful.experiments.summaries import RunSummary
from heedful.experiments.tables import Cell, Table, build_number_cell, build_setting_cells
from heedful.imports import check_trust
from heedful.storage.runs import Run
lazy from heedful.experiments.html_report import forecasting, translation

_SPLITS = {"val/": "validation", "test/": "test"}
_BASELINE_PREFIXES = ("naive_", "seasonal_naive_", "transformer_")


def _build_score_table(metrics: dict[str, float]) -> Table:
    """Return one row for each score, with the model's own before those of the baselines."""
    names = {name.split("/", 1)[1] for name in metrics if name.startswith(tuple(_SPLITS))}
    rows = [
        [Cell(name), *(build_number_cell(metrics.get(prefix + name)) for prefix in _SPLITS)]
        for name in sorted(names, key=lambda name: (name.startswith(_BASELINE_PREFIXES), name))
    ]
    return Table(["metric", *_SPLITS.values()], rows)


def _format_values(values: dict[str, object]) -> dict[str, str]:
    return {key: build_setting_cells([value])[0].text for key, value in values.items()}


def _add_task_sections(page: Page, summary: RunSummary, trust: bool) -> None:
    """Add each section that the run's files allow, and a note for each that they do not."""
    add_sections: list[Callable[[Page, Run, bool], None]] = []
    if summary.settings.get("model.kind") == "translator":
        add_sections = [translation.add_examples, translation.add_attention]
    elif summary.settings.get("model.kind") == "forecaster":
        add_sections = [forecasting.add_series]
    if add_sections:  # these sections load the model
        check_trust(summary.run.config, summary.run.path, trust)
    for add_section in add_sections:
        try:
            add_section(page, summary.run, trust)
        except UserError as error:
            page.variables["notes"].append(note := f"A section is omitted. {error}")
            log.warning(note)


def build_run_page(summary: RunSummary, command: str, trust: bool) -> Page:
    """`command` reproduces the run. `trust` allows importing the classes that the run names."""
    if summary.status == "unreadable":
        raise UserError(summary.reason)
    run, metrics = summary.run, summary.metrics
    other_metrics = {k: v for k, v in metrics.items() if not k.startswith(tuple(_SPLITS))}
    variables = {
        "summary": summary,
        "command": command,
        "notes": [],
        "scores": _build_score_table(metrics),
        "figures": embed_run_figures(summary),
        "other_metrics": {name: build_number_cell(x).text for name, x in other_metrics.items()},
        "settings": _format_values(summary.settings),
        "environment": _format_values(dict(flatten(run.environment))),
    }
    page = Page("run.html", variables)
    if summary.status == "finished":
        _add_task_sections(page, summary, trust)
    return page
