"""A comparison as plain text, and as a directory with that text and its charts."""

import hashlib
import os
import re
from pathlib import Path

from heedful.console import log
from heedful.errors import UserError
from heedful.experiments.compare import Comparison
from heedful.experiments.table_formats import render_text
from heedful.experiments.tables import build_document
from heedful.files import write_text
from heedful.storage.links import check_inside
lazy from heedful.experiments.chart_data import MAX_CHARTED_RANKINGS
lazy from heedful.experiments.charts import plot_curves, plot_heat_map


def text(comparison: Comparison) -> str:
    """Return the table that `heedful compare` prints."""
    return render_text(build_document(comparison))


def _choose_directory(comparison: Comparison) -> Path:
    """Return a directory that no comparison of other paths, or by another metric, uses."""
    if comparison.root:
        directory = comparison.root / "comparison"
    else:
        paths = sorted(os.fsencode(path.resolve()) for path in comparison.directories)
        digest = hashlib.sha256(b"\0".join(paths)).hexdigest()[:8]
        directory = Path("outputs", "comparison", digest).absolute()
    if (metric := comparison.objective.metric) != comparison.default_metric:
        directory /= "by_" + re.sub(r"\W", "_", metric)
    return directory


def save(comparison: Comparison) -> None:
    """Write the table and its charts into the compared directory, or else below outputs/."""
    directory = _choose_directory(comparison)
    try:
        if comparison.root:
            check_inside(comparison.root, directory)
        write_text(directory / "table.txt", text(comparison) + "\n")
        for index in range(MAX_CHARTED_RANKINGS):
            for name, plot in (("curves", plot_curves), ("heatmap", plot_heat_map)):
                path = directory / (f"{name}_{index + 1}.png" if index else f"{name}.png")
                path.unlink(missing_ok=True)  # the runs may have changed since it was drawn
                if index < len(comparison.rankings):
                    plot(path, comparison.rankings[index])
    except (OSError, UserError) as error:  # the table has been printed, so nothing is lost
        log.warning(f"The table and its plots are not saved: {error}")
    else:
        log.info(f"The table and its plots are in {directory}")
