"""A grid sweep: one job for each combination of the swept values."""

import math
from dataclasses import replace
from itertools import islice, product

from heedful.errors import UserError
from heedful.launch.planning import MAX_JOBS, JobPlanner, PlannedJob
from heedful.launch.recipes import get_input_paths
from heedful.launch.sweep import Manifest, Sweep
from heedful.storage.runs import CONFIG, read_config


def expand_grid(planner: JobPlanner) -> list[dict[str, str]]:
    """Return the value of each swept key, for each job."""
    axes = {}
    for key, override in planner.swept_overrides.items():
        if not override.is_discrete_sweep():
            raise UserError(f"{override.input_line} has no fixed values. Add hydra/sweeper=optuna.")
        axes[key] = list(islice(override.sweep_string_iterator(), MAX_JOBS + 1))
    if not 0 < (job_count := math.prod(map(len, axes.values()))) <= MAX_JOBS:
        actual = "more" if job_count else "none"
        raise UserError(f"A sweep has from 1 to {MAX_JOBS:,} jobs, and this has {actual}.")
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def plan_grid(planner: JobPlanner, sweep: Sweep, manifest: Manifest) -> list[PlannedJob]:
    """Compose every job. One that is in `manifest` already keeps its directory."""
    if manifest.search or manifest.jobs.keys() - manifest.fingerprints.keys():
        kind = "a search" if manifest.search else "a sweep of an earlier version"
        raise UserError(
            f"{sweep} holds {kind}, to which no jobs can be added. Name a new hydra.sweep.dir, "
            f"or continue it: heedful resume {sweep}"
        )
    existing_names: dict[tuple[str, ...], str] = {}
    for name, fingerprint in manifest.fingerprints.items():
        if (sweep.path / name / CONFIG).is_file():
            # Trusted, since only its paths are used.
            paths = get_input_paths(read_config(sweep.path / name / CONFIG, trust=True))
            existing_names[fingerprint, *paths.values()] = name
    jobs, number = [], len(manifest.jobs)
    for values in expand_grid(planner):
        job = planner.plan_job(number, values)
        identity = (job.fingerprint, *get_input_paths(job.config).values())
        if identity in existing_names:
            jobs.append(replace(job, name=existing_names.pop(identity), exists=True))
        else:
            jobs.append(job)
            number += 1
    return jobs
