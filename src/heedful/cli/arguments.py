"""Argument declarations that several subcommands share."""

import argparse
from collections.abc import Callable
from pathlib import Path

type Commands = argparse._SubParsersAction[argparse.ArgumentParser]


def add_command(
    commands: Commands, function: Callable[..., int | None], summary: str, takes_run: bool = True
) -> argparse.ArgumentParser:
    """Add a subcommand named after `function`. With `takes_run`, it has RUN and `--trust`."""
    parser = commands.add_parser(function.__name__, help=summary, description=summary)
    parser.set_defaults(function=function, parser=parser)
    if takes_run:
        parser.add_argument("run", metavar="RUN", help="a run directory")
        add_trust(parser)
    return parser


def add_trust(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trust", action="store_true", help="import the classes that a run names")


def add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="OVERRIDE", help="key=value")


def add_output(
    parser: argparse.ArgumentParser, summary: str = "instead of standard output"
) -> None:
    parser.add_argument("--output", type=Path, metavar="FILE", help=summary)
