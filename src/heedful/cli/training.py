"""The commands that train or score a run: train, inspect, resume, reproduce and evaluate."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any

lazy from hydra._internal.utils import get_args_parser

from heedful.cli.arguments import Commands, add_command, add_overrides
from heedful.cli.output import print_yaml
from heedful.errors import UserError
lazy from heedful.api import evaluation, reproduction
lazy from heedful.api import training as api
lazy from heedful.config.compose import open_composer
lazy from heedful.config.overrides import quote_override
lazy from heedful.experiments import report
lazy from heedful.experiments.compare import Comparison
lazy from heedful.storage.runs import Run
lazy from heedful.system.devices import is_global_zero


def add_commands(commands: Commands) -> None:
    add_command(commands, train, "train, test and save; with -m, sweep", takes_run=False)
    parser = add_command(commands, inspect, "show how the data would be read", takes_run=False)
    add_overrides(parser)
    parser.add_argument("--config-dir", "-cd", metavar="DIRECTORY", help="your own configs")
    add_overrides(add_command(commands, resume, "continue an interrupted run or sweep"))
    add_overrides(add_command(commands, reproduce, "run a saved config again, and compare"))
    add_overrides(add_command(commands, evaluate, "score a model on its test set or other data"))


def _round_metric(value: Any) -> Any:
    return float(f"{value:.6g}") if isinstance(value, float) else value


def _print_result(result: Any) -> int:
    """Print a run's metrics or a sweep's comparison, and return the exit status."""
    if not is_global_zero():
        return 0
    if isinstance(result, Run):
        metrics = {name: _round_metric(value) for name, value in result.metrics.items()}
        print_yaml({"run": str(result), **metrics})
        return 0
    comparison = Comparison([result])
    print(report.text(comparison))
    report.save(comparison)
    if failed_count := sum(run.status not in ("finished", "pruned") for run in result):
        print(
            f"{failed_count} of {len(result)} jobs failed. To retry them: heedful resume {result}",
            file=sys.stderr,
        )
    return int(bool(failed_count))


def train(arguments: Sequence[str]) -> int:
    """Parse Hydra's own flags, then train or print what they ask for."""
    parser = get_args_parser()
    parser.prog = "heedful train"
    args = parser.parse_intermixed_args(arguments)
    if args.config_path or args.experimental_rerun:
        raise UserError(
            "Use --config-dir for your own configs, and heedful reproduce for a saved one."
        )
    with open_composer(args.config_dir, args.config_name) as config_composer:
        if args.help or args.hydra_help or args.cfg or args.info or args.shell_completion:
            _print_hydra_information(config_composer, parser, args)
            return 0
        result = api.launch_experiment(config_composer, args.overrides, args.multirun)
    return _print_result(result)


def _print_hydra_information(
    config_composer: Any, parser: argparse.ArgumentParser, args: argparse.Namespace
) -> None:
    hydra, config_name = config_composer.hydra, config_composer.config_name
    if args.shell_completion:
        hydra.shell_completion(config_name, args.overrides)
        return
    args.overrides = [quote_override(override) for override in args.overrides]
    if args.help:
        print(config_composer.help(args.overrides))
        return
    config_composer.compose(args.overrides)  # reports an invalid override as a UserError
    if args.hydra_help:
        hydra.hydra_help(config_name, parser, args)
    elif args.cfg:
        hydra.show_cfg(config_name, args.overrides, args.cfg, args.package, args.resolve)
    else:
        hydra.show_info(args.info, config_name, args.overrides)


def inspect(args: argparse.Namespace) -> None:
    print_yaml(api.inspect(*args.overrides, config_dir=args.config_dir))


def resume(args: argparse.Namespace) -> int:
    return _print_result(api.resume(args.run, *args.overrides, trust=args.trust))


def reproduce(args: argparse.Namespace) -> int:
    result = reproduction.reproduce(args.run, *args.overrides, trust=args.trust)
    print_yaml(result.report())
    return int(result.agrees is False)


def evaluate(args: argparse.Namespace) -> None:
    print_yaml(evaluation.evaluate(args.run, *args.overrides, trust=args.trust))
