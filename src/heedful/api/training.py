"""Train, sweep, resume and inspect. The commands are thin wrappers around these functions."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hydra.types import RunMode

from heedful.config.compose import Composer, open_composer, to_config
from heedful.config.overrides import get_override_key, quote_override
from heedful.config.schema import Config
from heedful.errors import UserError
from heedful.experiments import pipeline
from heedful.launch.execution import check_ranks, execute_job
from heedful.launch.jobs import JobRequest
from heedful.storage import runs
from heedful.storage.runs import FRAME, SWEEP, Run
from heedful.system.cluster import is_global_zero
from heedful.system.devices import resolve_resources
from heedful.system.signals import report_resume_command
from heedful.tasks.forecasting.data.config import TableConfig
lazy from heedful.api.continuation import continue_run, is_length_override
lazy from heedful.data.tables.files import save_frame
lazy from heedful.launch.resumption import resume_run, resume_sweep
lazy from heedful.launch.runner import start_sweep
lazy from heedful.launch.sweep import Sweep
lazy from heedful.tasks.forecasting.data.sources import read

DirectoryPath = str | PathLike[str]


def _prepare_overrides(
    overrides: Sequence[str], frame: Any = None, sweep: bool = False
) -> list[str]:
    """Quote `overrides`. A data frame replaces `data.file`, and implies `experiment=forecast`."""
    keys = set(map(get_override_key, overrides))
    if frame is not None and "data.file" in keys:
        raise UserError("Give data.file or a frame, not both.")
    implied = ("experiment=forecast", f"data.file={FRAME}") if frame is not None else ()
    missing = [override for override in implied if get_override_key(override) not in keys]
    return [quote_override(override, sweep) for override in (*missing, *overrides)]


def _set_frame_path(config: Config, directory: Path) -> Path:
    """Point `data.file` at the copy of a data frame in `directory`, and return that path."""
    assert isinstance(config.data, TableConfig)
    config.data.file = str(directory / FRAME)
    return directory / FRAME


def start_run(config: Config, directory: DirectoryPath, frame: Any = None) -> Run:
    """Train `config` in a new run directory. `frame` is saved there, as the run's `data.file`."""
    directory = Path(directory).expanduser().absolute()
    config = resolve_resources(config)
    check_ranks(config)
    frame_path = None if frame is None else _set_frame_path(config, directory)
    if is_global_zero():
        runs.create_run(config, directory)
    try:
        if frame_path and is_global_zero():
            save_frame(frame, frame_path)
        with report_resume_command(directory):
            return execute_job(JobRequest(config, directory))
    except UserError:
        if is_global_zero():
            if frame_path and not Run(directory).environment:
                frame_path.unlink(missing_ok=True)
            runs.discard_if_unstarted(directory)
        raise


def launch_experiment(
    config_composer: Composer, overrides: Sequence[str], multirun: bool
) -> Run | Sweep:
    """Start one run, or a sweep if `multirun` is true or the experiment sets `hydra.mode`."""
    if not multirun:
        composed = config_composer.compose(_prepare_overrides(overrides))
        if composed.hydra.mode != RunMode.MULTIRUN:
            return start_run(to_config(composed), composed.hydra.run.dir)
    return start_sweep(config_composer, _prepare_overrides(overrides, sweep=True))


def train(*overrides: str, config_dir: DirectoryPath | None = None, frame: Any = None) -> Run:
    """Train a model, test it, and save it in a new run directory.

    Args:
        *overrides: Config overrides, such as `"experiment=sine"` and `"model.heads=2"`.
        config_dir: A directory of your own config files, laid out like `conf/`.
        frame: A pandas data frame or series to forecast, instead of `data.file`.

    Returns:
        The finished `Run`.
    """
    with open_composer(config_dir) as config_composer:
        composed = config_composer.compose(_prepare_overrides(overrides, frame))
        if composed.hydra.mode == RunMode.MULTIRUN:
            raise UserError("This experiment is a sweep. Call heedful.sweep instead.")
        config, directory = to_config(composed), composed.hydra.run.dir
    return start_run(config, directory, frame)


def sweep(*overrides: str, config_dir: DirectoryPath | None = None, frame: Any = None) -> Sweep:
    """Train one run for each combination of values or, with `hydra/sweeper=optuna`, search.

    Args:
        *overrides: Config overrides. Commas separate the values, as in `"model.heads=1,2,4"`.
        config_dir: A directory of your own config files, laid out like `conf/`.
        frame: A pandas data frame or series to forecast, instead of `data.file`.

    Returns:
        The `Sweep`. A failed job raises no error, so check the `status` of each run.
    """
    with open_composer(config_dir) as config_composer:
        return start_sweep(config_composer, _prepare_overrides(overrides, frame, sweep=True), frame)


def inspect(
    *overrides: str, config_dir: DirectoryPath | None = None, frame: Any = None
) -> dict[str, Any]:
    """Read the data as `train` would, without training.

    Args:
        *overrides: Config overrides, such as `"experiment=translate"` and `"data.file=a.tsv"`.
        config_dir: A directory of your own config files, laid out like `conf/`.
        frame: A pandas data frame or series to forecast, instead of `data.file`.

    Returns:
        A summary: the size of the data, the columns that are used, and the rows that are dropped.
    """
    with open_composer(config_dir) as config_composer:
        config = to_config(config_composer.compose(_prepare_overrides(overrides, frame)))
    with TemporaryDirectory() as directory:
        if frame is not None:
            save_frame(frame, _set_frame_path(config, Path(directory)))
        if isinstance(config.data, TableConfig) and config.data.horizon is None:
            return read(config.data)[0].reading  # the split waits for a horizon
        return pipeline.prepare(config).summary


def resume(run: DirectoryPath, *overrides: str, trust: bool = False) -> Run | Sweep:
    """Continue an interrupted run, or the unfinished and failed jobs of a sweep.

    Args:
        run: The directory of a run or a sweep.
        *overrides: New paths of moved files, other hardware or, for a sweep, `hydra.launcher.*`
            and `hydra.sweeper.*` keys. A larger `trainer.max_steps` or `trainer.max_epochs`
            continues a finished run in a new `hydra.run.dir`.
        trust: Allow importing the classes that the run names.

    Returns:
        The finished `Run` or `Sweep`.
    """
    directory = Path(run).expanduser().absolute()
    if (directory / SWEEP).is_file():
        return resume_sweep(Sweep(directory), overrides, trust)
    if any(map(is_length_override, overrides)):
        return continue_run(Run.at(run), overrides, trust)
    return resume_run(Run.at(run), overrides, trust)
