"""Runs sweeps. A grid and a search go through one loop, on any launcher."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from heedful.config.compose import Composer
from heedful.config.schema import Config
from heedful.console import build_progress_bar, display_progress, log
from heedful.errors import UserError
from heedful.files import write_text
from heedful.imports import check_trust, find_import_paths
from heedful.launch.checks import check_input_files
from heedful.launch.grid import plan_grid
from heedful.launch.jobs import JobRequest, JobResult, Launcher
from heedful.launch.launchers import LauncherConfig
from heedful.launch.planning import JobPlanner
from heedful.launch.pool import WorkerPool
from heedful.launch.recipes import get_input_paths
from heedful.launch.sweep import Manifest, Sweep
from heedful.storage.runs import CONFIG, FAILURE, SWEEP, Run, read_config
from heedful.system.cluster import is_global_zero
from heedful.system.signals import report_resume_command
lazy from heedful.launch.search import Search, define_search
lazy from heedful.launch.search_results import save_search_results
lazy from heedful.launch.study import silence_optuna


def is_pending(run: Run) -> bool:
    """Return whether `run` is unfinished or has failed."""
    return run.status not in ("finished", "pruned")


@contextmanager
def wrap_option_errors(prefix: str) -> Iterator[None]:
    """Turn the `ValidationError` of the keys under `prefix` into a `UserError`."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, (prefix, *first["loc"])))
        raise UserError(f"{key}={first['input']} is invalid: {first['msg']}.") from None


def _describe_result(result: JobResult) -> str:
    run, monitor = Run(result.request.directory), result.request.config.monitor
    if is_pending(run):
        return f"failed. {result.error}"
    if run.status == "pruned":
        return f"pruned at step {run.pruning['step']}"
    return f"{monitor} {run.metrics.get(monitor, float('nan')):.4g}"


def _run_jobs(
    sweep: Sweep,
    manifest: Manifest,
    launcher: Launcher,
    requests: Iterable[JobRequest],
    job_count: int,
    record_result: Callable[[Run], None] = lambda run: None,
) -> None:
    """Run `requests` and log each result. A failed job is marked, and the others continue."""
    log.info(f"Running {job_count} jobs in {sweep}")
    bar = build_progress_bar()
    task = bar.add_task("jobs", total=job_count)
    with report_resume_command(sweep.path), display_progress(bar):
        for index, result in enumerate(launcher.run_jobs(requests), 1):
            run = Run(result.request.directory)
            if result.error and run.status == "unfinished":
                write_text(run / FAILURE, f"{result.error}\n")
            record_result(run)
            name = run.path.relative_to(sweep.path).as_posix()
            title = f"job {name} {manifest.jobs[name]}".strip()
            log.info(f"[{index}/{job_count}] {title}: {_describe_result(result)}")
            bar.advance(task)


def _check_jobs(launcher: Launcher, requests: Sequence[JobRequest]) -> None:
    """Check the data and the classes of `requests`, once for each distinct set of them."""
    if not isinstance(launcher, WorkerPool):
        return  # a login node has neither the GPUs nor the cores for it
    distinct = {
        (x.config.model_dump_json(exclude={"seed", "name"}), bool(Run(x.directory).environment)): x
        for x in requests
    }
    for request, error in launcher.check_jobs(distinct.values()):
        if error:
            raise UserError(f"Job {request.directory.name}: {error}")


def run_grid(
    sweep: Sweep,
    manifest: Manifest,
    requests: Sequence[JobRequest],
    prepare_jobs: Callable[[Launcher], None] = lambda launcher: None,
) -> None:
    """Run those of `requests` that are pending, after `prepare_jobs`."""
    pending = [request for request in requests if is_pending(Run(request.directory))]
    configs = [request.config for request in pending or requests]
    launcher = manifest.launcher.build_launcher(configs, sweep.path, max(len(pending), 1))
    with closing(launcher):
        prepare_jobs(launcher)
        _run_jobs(sweep, manifest, launcher, pending, len(pending))


def run_search(sweep: Sweep, manifest: Manifest, planner: JobPlanner, trust: bool) -> None:
    """Run the search of `manifest` up to its full count of trials, and save its results."""
    with silence_optuna():
        search = Search(sweep, manifest, planner, trust)
        launcher = manifest.launcher.build_launcher(
            [search.example_config], sweep.path, search.capacity
        )
        with closing(launcher):
            sweep.commit_jobs(manifest, [])
            search.open_study()
            job_count = search.config.n_trials - sum(not is_pending(run) for run in sweep)
            requests = search.generate_requests()
            _run_jobs(sweep, manifest, launcher, requests, max(job_count, 0), search.record_result)
        if not manifest.jobs:
            raise UserError("No trial had valid settings. Raise hydra.sweeper.n_trials.")
        save_search_results(search)


def _read_matching_config(directory: Path, composed: Config) -> Config:
    """Read a saved job's config, trusting only the classes that the user's `composed` names."""
    config = read_config(directory / CONFIG, trust=True)
    check_trust(config.model_dump(), directory / CONFIG, find_import_paths(composed.model_dump()))
    return config


def _start_grid(sweep: Sweep, manifest: Manifest, planner: JobPlanner) -> None:
    jobs = plan_grid(planner, sweep, manifest)
    pending_count = sum(not job.exists or is_pending(Run(sweep.path / job.name)) for job in jobs)
    requests, staged_requests = [], []
    for job in jobs:
        directory = current_directory = sweep.path / job.name
        if job.exists:
            config = _read_matching_config(directory, job.config)
        else:
            config = manifest.launcher.resolve_resources(job.config, pending_count)
            if is_global_zero():
                current_directory = sweep.stage_job(replace(job, config=config))
        requests.append(JobRequest(config, directory))
        staged_requests.append(JobRequest(config, current_directory))

    def check_and_commit_jobs(launcher: Launcher) -> None:
        _check_jobs(launcher, staged_requests)
        manifest.jobs |= {job.name: job.label for job in jobs}
        if is_global_zero():
            sweep.commit_jobs(manifest, jobs)

    run_grid(sweep, manifest, requests, check_and_commit_jobs)


def _start_search(sweep: Sweep, manifest: Manifest, planner: JobPlanner) -> None:
    if not find_spec("optuna"):
        raise UserError("hydra/sweeper=optuna needs: pip install 'heedful[optuna]'")
    with silence_optuna(), wrap_option_errors("hydra.sweeper"):
        definition = define_search(planner)
    if (sweep.path / SWEEP).is_file() and not definition.is_same_search(manifest.search):
        raise UserError(
            f"{sweep} holds a sweep with another recipe or search space. Name a new "
            f"hydra.sweep.dir, or continue that one: heedful resume {sweep}"
        )
    manifest.search = definition
    reference = planner.plan_job(0, definition.reference_values).config
    if get_input_paths(reference) == definition.input_paths:  # all trials read the same files
        check_input_files([JobRequest(reference, run.path) for run in sweep])
    run_search(sweep, manifest, planner, trust=True)


_STARTERS_BY_CLASS = {"BasicSweeper": _start_grid, "Search": _start_search}


def start_sweep(composer: Composer, overrides: Sequence[str], frame: Any = None) -> Sweep:
    """Run the sweep of `overrides`. If its directory holds a sweep, only new jobs are added.

    `frame` is saved in the sweep's directory, and replaces each job's `data.file`.
    """
    planner = JobPlanner(composer, overrides, has_frame=frame is not None)
    target = planner.hydra_config.sweeper._target_
    if not (start_jobs := _STARTERS_BY_CLASS.get(target.rpartition(".")[2])):
        raise UserError(f"The sweeper {target} is not supported. Use hydra/sweeper=optuna.")
    with wrap_option_errors("hydra.launcher"):
        launcher_config = LauncherConfig.from_hydra(planner.hydra_config)
    sweep = Sweep(planner.sweep_directory)
    sweep.check_directory()
    with sweep.lock():
        if frame is not None and is_global_zero():
            sweep.stage_frame(frame)
        manifest = sweep.read_manifest()
        manifest.launcher = launcher_config
        start_jobs(sweep, manifest, planner)
    return sweep
