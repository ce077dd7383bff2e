"""The command for a forecaster: forecast."""

import argparse
import sys
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from heedful.cli.arguments import Commands, add_command, add_output
from heedful.cli.output import write_csv
from heedful.errors import UserError
lazy from heedful.data.tables import Series
lazy from heedful.storage.hub import is_pretrained
lazy from heedful.storage.protection import check_output
lazy from heedful.tasks.forecasting.base_predictor import sum_series
lazy from heedful.tasks.forecasting.frames import round_forecasts
lazy from heedful.tasks.forecasting.plots import plot_forecast, select_largest
lazy from heedful.tasks.loading import load

MAX_PLOTTED_SERIES = 20
# The options that say how to read FILE. Each defaults to its value in training.
TABLE_OPTIONS = {
    "target": "the column of FILE to forecast",
    "encoding": "of FILE",
    "date_format": "of FILE, if its dates can be read in two ways",
    "absent": "zero or missing: the value of a step without a row in FILE",
}


def parse_quantiles(text: str) -> list[float]:
    return [float(level) for level in text.split(",")]


def parse_overrides(overrides: list[str]) -> dict[str, Any]:
    """Convert each `data.KEY=VALUE` to an option of the table. `[a,b]` is a list."""
    options: dict[str, Any] = {}
    for override in overrides:
        key, separator, value = override.partition("=")
        if not (separator and key.startswith("data.")):
            raise UserError(f"{override} is not of the form data.KEY=VALUE.")
        is_list = value.startswith("[") and value.endswith("]")
        items = [item.strip(" '\"") for item in value[1:-1].split(",") if item]
        options[key.removeprefix("data.")] = items if is_list else value
    return options


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, forecast, "write the steps after the end of the data, as CSV")
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE", help="a newer table, or only the new rows")
    add("overrides", nargs="*", metavar="data.KEY=VALUE", help="how to read FILE")
    add_output(parser)
    add("--horizon", type=int, metavar="N", help="steps to forecast; by default, as in training")
    add("--quantiles", type=parse_quantiles, default=[], metavar="Q,Q", help="more columns to add")
    add("--total", action="store_true", help="add the sum over series, named total")
    add("--fast", action="store_true", help="run Chronos-2 in int8")
    add("--plot", type=Path, metavar="FILE", help="by default, in RUN/plots")
    add("--plot-series", nargs="+", metavar="NAME", help="by default, the four largest")
    for name, summary in TABLE_OPTIONS.items():
        add(f"--{name.replace('_', '-')}", help=summary)


def forecast(args: argparse.Namespace) -> None:
    plot_name = f"forecast_{Path(args.file).stem}.png" if args.file else "forecast.png"
    plot_path = args.plot or Path(args.run, "plots", plot_name).expanduser()
    if plot_path.suffix not in (".png", ".svg", ".pdf"):
        raise UserError(f"--plot {plot_path} must end in .png, .svg or .pdf.")
    if args.output and args.output.resolve() == plot_path.resolve():
        raise UserError(f"--output and --plot both name {plot_path}. Name two files.")
    check_output(args.output, inputs=[args.file], runs=[args.run])
    check_output(args.plot, inputs=[args.file], runs=[args.run], option="--plot")
    options = {key: getattr(args, key) for key in TABLE_OPTIONS} | parse_overrides(args.overrides)
    predictor = load(args.run, args.trust, "forecaster")
    table = predictor.read_context(args.file, args.horizon, **options)
    all_series = [*table.series, sum_series(table.series)] if args.total else table.series
    plotted_series = select_plotted_series(all_series, args.plot_series)
    frame = predictor.forecast_table(table, args.horizon, args.quantiles, args.total, args.fast)
    write_csv(round_forecasts(frame), args.output)
    print(f"The forecast is made by {predictor.method}.", file=sys.stderr)
    if not args.plot and is_pretrained(args.run):  # it has no run directory to draw in
        return
    try:
        plot_forecast(plot_path, predictor.method, plotted_series, frame, len(all_series))
        print(f"Its plot is {plot_path}", file=sys.stderr)
    except OSError as error:  # a model is often in a read-only directory
        message = f"Cannot write {plot_path}: {error.strerror}. --plot names another file."
        print(message, file=sys.stderr)


def select_plotted_series(series: list[Series], names: list[str] | None) -> list[Series]:
    """Return the series with these `names` or, without any, the largest."""
    if not names:
        return select_largest(series)
    if len(names) > MAX_PLOTTED_SERIES:
        raise UserError(f"--plot-series takes at most {MAX_PLOTTED_SERIES} names.")
    by_name = {each.name: each for each in series}
    for name in names:
        if name not in by_name:
            (closest,) = get_close_matches(name, by_name, n=1, cutoff=0)
            raise UserError(
                f"--plot-series: no series is named {name!r}. Did you mean {closest!r}?"
            )
    return [by_name[name] for name in names]
