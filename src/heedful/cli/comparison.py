"""The commands that present results: compare and report."""

import argparse
import sys
from pathlib import Path

lazy import pandas as pd

from heedful.cli.arguments import Commands, add_command, add_output, add_trust
from heedful.cli.output import write_csv
from heedful.errors import UserError
from heedful.files import is_same_file
lazy from heedful.api import reporting
lazy from heedful.experiments import table_formats
lazy from heedful.experiments.compare import Comparison
lazy from heedful.experiments.paired import run_paired_test
lazy from heedful.experiments.report import save
lazy from heedful.experiments.tables import build_document
lazy from heedful.storage.protection import check_output


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, compare, "rank runs and sweeps", takes_run=False)
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="runs, sweeps, or directories of them")
    add("--by", metavar="METRIC", help="by default, the runs' monitor")
    add("--csv", action="store_true", help="one row for each run")
    add_output(parser, "a .csv, .md, .tex or .xlsx file, instead of standard output")
    add("--paired", action="store_true", help="test two runs' test predictions for significance")
    add_trust(parser)

    summary = "write one self-contained HTML file about a run or a sweep"
    parser = add_command(commands, report, summary, takes_run=False)
    parser.add_argument("path", metavar="PATH", help="a run, a sweep, or a directory of runs")
    parser.add_argument("--by", metavar="METRIC", help="by default, the runs' monitor")
    add_output(parser, "by default, PATH/report.html")
    add_trust(parser)


def _select_format(output: Path | None, csv: bool) -> str | None:
    """Return the extension of the format to write, or None for plain text."""
    if output is None:
        return ".csv" if csv else None
    extension = output.suffix.lower()
    if extension not in table_formats.EXTENSIONS and not csv:
        raise UserError(
            f"--output {output} must end in one of {', '.join(table_formats.EXTENSIONS)}. "
            "For plain text, redirect standard output."
        )
    if csv and extension != ".csv" and extension in table_formats.EXTENSIONS:
        raise UserError(f"--csv contradicts --output {output}. Remove one of them.")
    return ".csv" if csv else extension


def compare(args: argparse.Namespace) -> None:
    extension = _select_format(args.output, args.csv)
    comparison = Comparison(args.paths, args.by)
    if args.output and not is_same_file(args.output, sys.stdout):
        check_output(args.output, runs=[summary.run for summary in comparison.summaries])
        table_formats.check_replaceable(args.output.resolve())
    frame: pd.DataFrame | None
    if args.paired:
        document, frame = run_paired_test(comparison, args.trust)
    else:  # plain text needs no data frame, and so does not import pandas
        document, frame = build_document(comparison), comparison.to_frame() if extension else None
    if frame is None or extension is None:
        print(table_formats.render_text(document), flush=True)
    elif extension == ".csv":
        write_csv(frame, args.output)
        if document.introduction:
            print(document.introduction, file=sys.stderr)
    else:
        table_formats.write_document(args.output, document, frame)
    if not args.paired and extension != ".csv":
        save(comparison)


def report(args: argparse.Namespace) -> None:
    print(reporting.report(args.path, args.output, by=args.by, trust=args.trust))
