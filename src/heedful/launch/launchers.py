"""From `hydra/launcher=...` to the launcher that runs a sweep's jobs."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, Self, cast

from omegaconf import DictConfig, OmegaConf
from pydantic import Field

from heedful.config.base import BaseConfig, Count
from heedful.config.overrides import get_override_key
from heedful.config.schema import Config
from heedful.errors import UserError
from heedful.launch.jobs import Launcher
from heedful.launch.pool import RankLauncher, WorkerPool, assign_resources
from heedful.system import devices
from heedful.system.cluster import is_distributed
lazy from heedful.launch.slurm import SubmititLauncher

# Hydra's plugins provide the config keys. Their own classes would compose each job again.
_NAMES_BY_CLASS = {
    "WorkerPool": "local",
    "BasicLauncher": "local",
    "JoblibLauncher": "local",
    "LocalLauncher": "submitit_local",
    "SlurmLauncher": "submitit_slurm",
}
# The plugin's defaults end every job shortly before 60 minutes. Slurm requeues a job instead, and
# the local executor, which retries only five times, gets a month.
_SUBMITIT_DEFAULTS = {
    "submitit_slurm": {"max_num_timeout": 200},
    "submitit_local": {"timeout_min": 30 * 24 * 60},
}
_PLUGIN_DEFAULTS = {"max_num_timeout": 0, "timeout_min": 60}


class LauncherConfig(BaseConfig):
    """The launcher of a sweep, as saved in `sweep.yaml`. `parameters` are submitit's."""

    name: Literal["local", "submitit_local", "submitit_slurm"] = "local"
    n_jobs: Count | None = None
    jobs_per_gpu: Annotated[int, Field(ge=1, le=64)] | Literal["auto"] = 1
    parameters: dict[str, Any] = {}

    @classmethod
    def from_hydra(cls, hydra_config: DictConfig) -> Self:
        """Read `hydra.launcher` of a composed config."""
        values = cast(dict[str, Any], OmegaConf.to_container(hydra_config.launcher, resolve=True))
        target = values.pop("_target_", "")
        if not (name := _NAMES_BY_CLASS.get(target.rpartition(".")[2])):
            raise UserError(
                f"The launcher {target} is not supported. Use hydra/launcher=local, "
                "submitit_slurm or submitit_local."
            )
        if name == "local":
            n_jobs = values.get("n_jobs")
            options = {"jobs_per_gpu": values.get("jobs_per_gpu", 1)}
            return cls.model_validate(options | {"n_jobs": None if n_jobs == -1 else n_jobs})
        del values["submitit_folder"]
        overridden_keys = set(map(get_override_key, hydra_config.overrides.hydra))
        for key, value in _SUBMITIT_DEFAULTS[name].items():
            is_overridden = f"hydra.launcher.{key}" in overridden_keys
            if values[key] == _PLUGIN_DEFAULTS[key] and not is_overridden:
                values[key] = value
        return cls.model_validate({"name": name, "parameters": {"max_num_timeout": 0} | values})

    @property
    def runs_shell_commands(self) -> bool:
        """Whether `parameters` can add commands to the script that is submitted."""
        return any(
            value and (isinstance(value, list | dict) or "\n" in str(value))
            for value in self.parameters.values()
        )

    def resolve_resources(self, config: Config, job_count: int) -> Config:
        """Fix the devices and threads of a local job. A submitted job does so on its own node."""
        if self.name != "local":
            return config
        parallel_count = 1 if is_distributed() else min(job_count, self.n_jobs or job_count)
        return devices.resolve_resources(config, parallel_count)

    def build_launcher(
        self, configs: Sequence[Config], sweep_directory: Path, capacity: int
    ) -> Launcher:
        """Build a launcher for jobs like `configs`, which runs at most `capacity` at a time."""
        if self.name == "local" and is_distributed():
            return RankLauncher()
        if self.name == "local":
            environments = assign_resources(configs, self.jobs_per_gpu)
            return WorkerPool(environments[: min(capacity, self.n_jobs or capacity)])
        if not find_spec("submitit"):
            raise UserError(f"hydra/launcher={self.name} needs: pip install 'heedful[slurm]'")
        cluster = self.name.removeprefix("submitit_")
        return SubmititLauncher(cluster, self.parameters, sweep_directory, capacity)
