"""The `heedful` command. Each subcommand imports its dependencies only when it is selected."""

from heedful.cli.dispatch import main, run

__all__ = ["main", "run"]
