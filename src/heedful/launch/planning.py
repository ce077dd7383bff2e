"""From a sweep's overrides to the config and the directory name of each job."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hydra.core.override_parser.types import Override
from omegaconf import OmegaConf, open_dict

from heedful.config.compose import Composer, to_config
from heedful.config.overrides import (
    format_text_override,
    get_override_key,
    is_hydra_override,
    parse_override,
)
from heedful.config.schema import Config
from heedful.errors import UserError
from heedful.launch.recipes import compute_fingerprint
from heedful.storage.runs import FRAME

MAX_JOBS = 10_000
SCHEMA_GROUPS = ("experiment", "data", "model")


@dataclass(frozen=True)
class PlannedJob:
    name: str  # of its directory, relative to the sweep's
    label: str
    config: Config
    fingerprint: str  # of the config as composed, before any default is resolved
    exists: bool = False  # whether the sweep has this job already


def _drop_undecided_keys(overrides: Sequence[str]) -> list[str]:
    """Drop the `data.*` and `model.*` overrides if each job decides which of those keys exist."""
    sweeps_schema = any(
        get_override_key(line) in SCHEMA_GROUPS and parse_override(line).is_sweep_override()
        for line in overrides
    )
    prefixes = ("data.", "model.") if sweeps_schema else ()
    return [line for line in overrides if not get_override_key(line).startswith(prefixes)]


class JobPlanner:
    """Composes the jobs of the sweep that `overrides` describe.

    With `has_frame`, each job's `data.file` is the data frame in the sweep's directory.
    """

    def __init__(
        self, composer: Composer, overrides: Sequence[str], has_frame: bool = False
    ) -> None:
        self.composer, self.overrides = composer, list(overrides)
        self.sweep_config = composer.compose(_drop_undecided_keys(overrides), sweep=True)
        self.hydra_config = self.sweep_config.hydra
        self.sweep_directory = Path(self.hydra_config.sweep.dir).expanduser().absolute()
        parameters = self.hydra_config.sweeper.get("params") or {}
        lines = [f"{key}={value}" for key, value in parameters.items()]
        lines += [line for line in overrides if not is_hydra_override(line)]
        if has_frame:
            lines.append(format_text_override("data.file", str(self.sweep_directory / FRAME)))
        self.task_overrides: dict[str, Override] = {
            get_override_key(line): parse_override(line, composer.hydra.config_loader)
            for line in lines
        }
        self.swept_overrides = {
            key: override
            for key, override in self.task_overrides.items()
            if override.is_sweep_override()
        }

    def plan_job(
        self, number: int, values: dict[str, str], extra_overrides: Sequence[str] = ()
    ) -> PlannedJob:
        """Compose one job. `values` has a value for each swept key, in Hydra's syntax."""
        label = ",".join(f"{key.removeprefix('model.')}={value}" for key, value in values.items())
        overrides = [
            f"{override.get_key_element()}={values[key]}"
            if key in values
            else str(override.input_line)
            for key, override in self.task_overrides.items()
        ]
        try:
            composed = self.composer.compose(
                [*self.hydra_config.overrides.hydra, *overrides, *extra_overrides]
            )
            OmegaConf.copy_cache(self.sweep_config, composed)  # for the same ${now:...}
            with open_dict(composed):
                composed.hydra.job.id = composed.hydra.job.num = number
            config = to_config(composed)
        except UserError as error:
            raise UserError(f"Job {number} ({label}): {error}") from None
        name = Path(str(composed.hydra.sweep.subdir))
        if name.anchor or ".." in name.parts or not name.parts:
            raise UserError(f"hydra.sweep.subdir={name} must name a directory inside the sweep's.")
        return PlannedJob(name.as_posix(), label, config, compute_fingerprint(config))
