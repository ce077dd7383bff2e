"""A search: Optuna chooses each job from the results of the earlier ones."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
import optuna
from omegaconf import OmegaConf
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from heedful.config.overrides import format_text_override
from heedful.config.schema import Config
from heedful.console import log
from heedful.errors import UserError
from heedful.imports import check_trust
from heedful.launch.jobs import JobRequest, TrialReference
from heedful.launch.planning import SCHEMA_GROUPS, JobPlanner, PlannedJob
from heedful.launch.recipes import RESOURCE_KEYS, compute_fingerprint, get_input_paths
from heedful.launch.search_config import SamplerConfig, SearchConfig, SearchDefinition
from heedful.launch.search_space import build_distribution, suggest_values
from heedful.launch.study import STUDY_NAME, load_trial, open_storage
from heedful.launch.sweep import Manifest, Sweep
from heedful.storage.runs import CONFIG, SWEEP, Run, read_config
from heedful.system.cluster import is_distributed

MAX_REFERENCE_ATTEMPTS = 30


def _build_sampler(config: SamplerConfig, trial_number: int) -> BaseSampler:
    """Seed a sampler for each trial, so that a resumed search does not repeat its first draws."""
    seed = None
    if config.seed is not None:
        seed = int(np.random.SeedSequence([config.seed, trial_number]).generate_state(1)[0])
    if config.name == "random":
        return RandomSampler(seed)
    return TPESampler(seed=seed, n_startup_trials=config.n_startup_trials)


def _get_direction(config: Config) -> str:
    return "maximize" if config.mode == "max" else "minimize"


def _find_valid_job(planner: JobPlanner) -> tuple[dict[str, str], PlannedJob]:
    """Sample the space until a job composes. Raise the first error if none does."""
    space = {key: build_distribution(x) for key, x in planner.swept_overrides.items()}
    study, errors = optuna.create_study(sampler=RandomSampler(seed=0)), []
    for _ in range(MAX_REFERENCE_ATTEMPTS):
        values = suggest_values(study.ask(), space)
        try:
            return values, planner.plan_job(0, values)
        except UserError as error:
            errors.append(error)
    raise errors[0]


def define_search(planner: JobPlanner) -> SearchDefinition:
    """Validate the search that `planner` has composed, and return its definition."""
    if not planner.swept_overrides or "monitor" in planner.swept_overrides:
        raise UserError(
            'A search needs one monitor, and a key to vary: "optimizer.lr=interval(0.001,0.02)".'
        )
    options = cast(
        dict[str, Any], OmegaConf.to_container(planner.hydra_config.sweeper, resolve=True)
    )
    config = SearchConfig.model_validate(
        {key: value for key, value in options.items() if key not in ("_target_", "params")}
    )
    values, job = _find_valid_job(planner)
    if config.direction not in (None, direction := _get_direction(job.config)):
        raise UserError(f"The search scores monitor={job.config.monitor}, so it must {direction}.")
    varies_groups = not planner.swept_overrides.keys().isdisjoint(SCHEMA_GROUPS)
    sources = planner.hydra_config.runtime.config_sources
    return SearchDefinition(
        config=config,
        overrides=planner.overrides,
        config_dir=next((x.path for x in sources if x.provider == "command-line"), None),
        config_name=planner.composer.config_name,
        input_paths={
            key: path
            for key, path in get_input_paths(job.config).items()
            if key not in values and (key in planner.task_overrides or not varies_groups)
        },
        space={key: str(x.input_line) for key, x in planner.swept_overrides.items()},
        reference_values=values,
        reference_fingerprint=compute_fingerprint(job.config, RESOURCE_KEYS),
    )


class Search:
    """Creates the jobs of `manifest.search` one at a time, and tells the study their results."""

    def __init__(self, sweep: Sweep, manifest: Manifest, planner: JobPlanner, trust: bool) -> None:
        assert manifest.search
        if is_distributed():
            raise UserError("A search starts its own processes. Run it without torchrun or srun.")
        self.sweep, self.manifest, self.planner, self.trust = sweep, manifest, planner, trust
        self.definition, self.config = manifest.search, manifest.search.config
        self.space = {key: build_distribution(x) for key, x in planner.swept_overrides.items()}
        reference = self._plan_job(0, self.definition.reference_values).config
        if compute_fingerprint(reference, RESOURCE_KEYS) != self.definition.reference_fingerprint:
            raise UserError(
                f"The config files have changed since {sweep} began, so new trials would not be "
                "comparable with its runs. Restore the files, or start a new search."
            )
        # On a cluster, more trials at a time would leave the sampler few results to learn from.
        default_capacity = self.config.n_trials if manifest.launcher.name == "local" else 4
        self.capacity = self.config.n_jobs or default_capacity
        self.example_config = manifest.launcher.resolve_resources(reference, self.capacity)
        self.monitor = reference.monitor
        self.trial_numbers: dict[Run, int] = {}

    def open_study(self) -> None:
        """Create the study, or load it if the sweep has one."""
        self.study = optuna.create_study(
            storage=open_storage(self.sweep.path),
            study_name=STUDY_NAME,
            direction=cast(Any, _get_direction(self.example_config)),
            load_if_exists=True,
        )

    def generate_requests(self) -> Iterator[JobRequest]:
        """Yield the jobs of interrupted and failed trials, then new ones up to `n_trials`."""
        for number in range(max(self.config.n_trials, len(self.study.trials))):
            self.study.sampler = _build_sampler(self.config.sampler, number)
            trials = self.study.get_trials(deepcopy=False)
            if number == len(trials):
                self.study.ask()
                trials = self.study.get_trials(deepcopy=False)
            name = trials[number].user_attrs.get("directory")
            is_running = trials[number].state == TrialState.RUNNING
            if name not in self.manifest.jobs and not (
                is_running and (name := self._create_job(number))
            ):
                continue
            run = Run(self.sweep.path / name)
            self.trial_numbers[run] = number
            if run.status in ("finished", "pruned"):
                self.record_result(run)
            elif (run / CONFIG).is_file():
                reports = is_running and self.config.pruner != "none"
                reference = TrialReference(str(self.sweep), number, self.config.pruner)
                config = read_config(run / CONFIG, self.trust)
                yield JobRequest(config, run.path, reference if reports else None)

    def record_result(self, run: Run) -> None:
        """Tell the study how the job of `run` has ended."""
        value = run.metrics.get(self.monitor)
        state = TrialState.FAIL if value is None else TrialState.COMPLETE
        if run.status == "pruned":
            state = TrialState.PRUNED
        self.study.tell(self.trial_numbers[run], value, state, skip_if_finished=True)

    def _plan_job(self, number: int, values: Mapping[str, str]) -> PlannedJob:
        paths = self.definition.input_paths.items()
        overrides = [format_text_override(f"++{key}", path) for key, path in paths]
        job = self.planner.plan_job(number, dict(values), overrides)
        check_trust(job.config.model_dump(), self.sweep.path / SWEEP, self.trust)
        return job

    def _create_job(self, number: int) -> str | None:
        """Create the trial's run directory and return its name, or None for invalid values."""
        trial = load_trial(self.study, number)
        try:
            job = self._plan_job(number, suggest_values(trial, self.space))
        except UserError as error:
            log.warning(f"Skipped. {error}")
            # The sampler ignores a failed trial, but learns to avoid the values of a pruned one.
            self.study.tell(trial, state=TrialState.PRUNED)
            return None
        config = self.manifest.launcher.resolve_resources(job.config, self.capacity)
        self.sweep.stage_job(replace(job, config=config))
        trial.set_user_attr("directory", job.name)
        self.sweep.commit_jobs(self.manifest, [job])
        return job.name
