"""Resumes a run or a sweep, with new paths for moved files or on other hardware."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from heedful.config.compose import open_composer
from heedful.config.overrides import (
    get_override_key,
    is_hydra_override,
    parse_override,
    quote_override,
)
from heedful.console import log
from heedful.errors import UserError
from heedful.launch.checks import check_input_files
from heedful.launch.execution import execute_job
from heedful.launch.jobs import JobRequest
from heedful.launch.launchers import LauncherConfig
from heedful.launch.planning import JobPlanner
from heedful.launch.recipes import apply_resume_overrides, get_input_paths
from heedful.launch.runner import is_pending, run_grid, run_search, wrap_option_errors
from heedful.launch.search_config import SearchConfig, SearchDefinition
from heedful.launch.sweep import Manifest, Sweep
from heedful.storage.runs import (
    CONFIG,
    FRAME,
    SWEEP,
    Run,
    lock_run_directory,
    read_config,
    write_config,
)
from heedful.system.cluster import is_global_zero
from heedful.system.signals import report_resume_command


def _load_requests(runs: Sequence[Run], overrides: Sequence[str], trust: bool) -> list[JobRequest]:
    """Read the config of each run, and apply `overrides`."""
    configs = [read_config(run / CONFIG, trust) for run in runs]
    if overrides:
        for key in map(get_override_key, overrides):
            if len({get_input_paths(config).get(key) for config in configs}) > 1:
                raise UserError(f"The sweep's jobs differ in {key}. Resume each run by itself.")
        with open_composer() as config_composer:
            configs = [apply_resume_overrides(config_composer, x, overrides) for x in configs]
    return [JobRequest(config, run.path) for config, run in zip(configs, runs, strict=True)]


def _save_configs(requests: Sequence[JobRequest]) -> None:
    """Save each job's config. Raise `UserError` if a job is still running."""
    for request in requests if is_global_zero() else ():
        with lock_run_directory(request.directory):
            write_config(request.config, request.directory)


def resume_run(run: Run, overrides: Sequence[str], trust: bool) -> Run:
    """Continue `run`. `overrides` are saved, if the files that they name have the run's hashes."""
    for override in filter(is_hydra_override, overrides):
        raise UserError(f"{override} does not apply to resuming a single run.")
    (request,) = _load_requests([run], overrides, trust)
    if not is_pending(run):
        log.info(f"{run} has already {'finished' if run.status == 'finished' else 'been pruned'}.")
        return run
    if overrides:
        check_input_files([request])
        _save_configs([request])
    with report_resume_command(run.path):
        return execute_job(request)


def _apply_hydra_overrides(manifest: Manifest, overrides: Sequence[str]) -> None:
    """Change the launcher of `manifest`, or the size of its search."""
    for override in sorted(overrides, key=lambda x: get_override_key(x) != "hydra/launcher"):
        key, value = get_override_key(override), parse_override(quote_override(override)).value()
        group, _, name = key.rpartition(".")
        if key == "hydra/launcher":
            with open_composer() as config_composer:
                hydra_config = config_composer.compose([override]).hydra
                manifest.launcher = LauncherConfig.from_hydra(hydra_config)
        elif group == "hydra.launcher":
            values = manifest.launcher.model_dump()
            options = values if manifest.launcher.name == "local" else values["parameters"]
            if name not in options:
                raise UserError(f"hydra/launcher={manifest.launcher.name} has no key {key}.")
            options[name] = value
            with wrap_option_errors(group):
                manifest.launcher = LauncherConfig.model_validate(values)
        elif manifest.search and key in ("hydra.sweeper.n_trials", "hydra.sweeper.n_jobs"):
            values = manifest.search.config.model_dump() | {name: value}
            with wrap_option_errors(group):
                manifest.search.config = SearchConfig.model_validate(values)
        else:
            raise UserError(
                f"resume cannot change {key}. It takes hydra/launcher, hydra.launcher.* and, for "
                "a search, hydra.sweeper.n_trials and hydra.sweeper.n_jobs."
            )


def _check_manifest_trust(manifest: Manifest, path: Path) -> None:
    """Refuse a manifest that is more than data. People share sweeps, so this is the default."""
    search, reason = manifest.search, None
    if manifest.launcher.runs_shell_commands:
        reason = "run the shell commands of its launcher"
    elif search and (search.config_dir or search.config_name != "config"):
        reason = f"compose trials from the configs in {search.config_dir or search.config_name}"
    elif search and any(
        "$" in x or get_override_key(x) == "hydra.searchpath" for x in search.overrides
    ):
        reason = "resolve the interpolations or the search path in its overrides"
    if reason:
        raise UserError(
            f"{path} would {reason}. If you trust that, add --trust (in Python, trust=True)."
        )


def _check_launcher_known(sweep: Sweep, manifest: Manifest, overrides: Sequence[str]) -> None:
    """Refuse to train on a login node a sweep that was submitted without saving its launcher."""
    is_unsaved = not manifest.fingerprints and "launcher" not in manifest.model_fields_set
    is_overridden = "hydra/launcher" in map(get_override_key, overrides)
    was_submitted = (sweep.path / ".submitit").is_dir()
    if is_unsaved and was_submitted and not is_overridden and any(map(is_pending, sweep)):
        raise UserError(
            f"{sweep} was submitted by an earlier version, which did not save its launcher. Add "
            "hydra/launcher=submitit_slurm with its hydra.launcher.* keys, or hydra/launcher=local."
        )


def _update_search(
    search: SearchDefinition, sweep: Sweep, requests: Sequence[JobRequest], overrides: Sequence[str]
) -> None:
    """Give future trials the paths and the hardware that the existing ones now have."""
    paths = get_input_paths(requests[0].config) if requests else {}
    if (sweep.path / FRAME).is_file():
        paths["data.file"] = str(sweep.path / FRAME)
    search.input_paths = {key: paths.get(key, path) for key, path in search.input_paths.items()}
    search.overrides += [
        quote_override(x) for x in overrides if get_override_key(x) not in search.input_paths
    ]


def resume_sweep(sweep: Sweep, overrides: Sequence[str], trust: bool) -> Sweep:
    """Run the pending jobs of `sweep` on its launcher, and the rest of a search's trials."""
    job_overrides = [x for x in overrides if not is_hydra_override(x)]
    with sweep.lock(), ExitStack() as stack:
        manifest = sweep.read_manifest()
        if not trust:
            _check_manifest_trust(manifest, sweep.path / SWEEP)
        _check_launcher_known(sweep, manifest, overrides)
        _apply_hydra_overrides(manifest, list(filter(is_hydra_override, overrides)))
        requests = _load_requests(sweep.runs, job_overrides, trust)
        pending = [request for request in requests if is_pending(Run(request.directory))]
        if job_overrides or pending or manifest.search:
            check_input_files(requests)
        pending = [
            JobRequest(manifest.launcher.resolve_resources(x.config, len(pending)), x.directory)
            for x in pending
        ]
        _save_configs(pending)
        # A completed run gets the new paths too, but keeps the hardware that it was trained on.
        path_keys = {key for request in requests for key in get_input_paths(request.config)}
        if path_overrides := [x for x in job_overrides if get_override_key(x) in path_keys]:
            completed_runs = [run for run in sweep if not is_pending(run)]
            _save_configs(_load_requests(completed_runs, path_overrides, trust))
        if search := manifest.search:
            _update_search(search, sweep, requests, job_overrides)
            config_composer = stack.enter_context(
                open_composer(search.config_dir, search.config_name)
            )
            run_search(sweep, manifest, JobPlanner(config_composer, search.overrides), trust)
        elif pending:
            if overrides and is_global_zero():
                sweep.write_manifest(manifest)
            run_grid(sweep, manifest, pending)
    return sweep
