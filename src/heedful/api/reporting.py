"""Writes the HTML report of a run or a sweep."""

import os
import shlex
from os import PathLike
from pathlib import Path

from heedful.errors import UserError
from heedful.experiments.compare import Comparison
from heedful.experiments.html_report.page import SIGNATURE, render_page
from heedful.files import write_text
from heedful.storage.links import check_inside
from heedful.storage.protection import check_output
from heedful.storage.runs import Run, is_run_directory
lazy from heedful.experiments.html_report.run_page import build_run_page
lazy from heedful.experiments.html_report.sweep_page import build_sweep_page


def _check_replaceable(path: Path) -> None:
    if path.is_file():
        with path.open(encoding="utf-8", errors="replace") as file:
            if file.read(len(SIGNATURE)) not in (SIGNATURE, ""):
                raise UserError(
                    f"{path} exists, and heedful report did not write it. "
                    "Delete it, or name another file with --output."
                )


def _format_reproduce_command(run: Run) -> str:
    """Return a shell command, with a relative path if the run is below the working directory."""
    is_below = run.path.is_relative_to(Path.cwd())
    path = (run.path.relative_to(Path.cwd()) if is_below else run.path).as_posix()
    return shlex.join(["heedful", "reproduce", f"./{path}" if path.startswith("-") else path])


def report(
    path: str | PathLike[str],
    output: str | PathLike[str] | None = None,
    *,
    by: str | None = None,
    trust: bool = False,
) -> Path:
    """Write a report as one HTML file that opens without a network.

    Args:
        path: A run, a sweep, or a directory of runs.
        output: The file to write. By default `report.html` in `path`.
        by: The metric that ranks several runs. By default their `monitor`.
        trust: Allow importing the classes that the run names.

    Returns:
        The path of the file.
    """
    directory = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (keeps links)
    output_path = Path(output).expanduser().absolute() if output else directory / "report.html"
    if output_path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--output {output} must end in .html.")
    comparison = Comparison([directory], by)
    check_output(output_path, runs=[summary.run for summary in comparison.summaries])
    if not output:
        check_inside(directory, output_path)
    _check_replaceable(output_path.resolve())
    if is_run_directory(directory):
        command = _format_reproduce_command(Run.at(directory))
        page = build_run_page(comparison.summaries[0], command, trust)
    else:
        page = build_sweep_page(comparison, _format_reproduce_command)
    page.variables["title"] = directory.name
    write_text(output_path.resolve(), render_page(page))
    return output_path
