"""The command that looks inside a model of either task: attention."""

import argparse
from pathlib import Path

from heedful.cli.arguments import Commands, add_command
lazy from heedful.storage.hub import is_pretrained
lazy from heedful.storage.protection import check_output
lazy from heedful.tasks.loading import load
lazy from heedful.tasks.plots import plot_attention


def add_commands(commands: Commands) -> None:
    add = add_command(commands, attention, "draw each layer's and head's attention").add_argument
    add("text", nargs="?", metavar="TEXT", help="a sentence; for a forecaster, a table or nothing")
    add("--output", type=Path, metavar="DIRECTORY", help="by default, RUN/plots")


def attention(args: argparse.Namespace) -> None:
    run_directory = Path() if is_pretrained(args.run) else Path(args.run).expanduser()
    output_directory = args.output or run_directory / "plots"
    for name, (weights, queries, keys) in load(args.run, args.trust).attention(args.text).items():
        path = output_directory / f"attention_{name}.png"
        if args.output:
            check_output(path, inputs=[args.text], runs=[args.run])
        plot_attention(path, f"{name.title()} attention", weights, queries, keys)
        print(path)
