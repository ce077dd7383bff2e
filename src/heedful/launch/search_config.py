"""The `hydra.sweeper.*` keys of a search, and what `sweep.yaml` saves of it."""

from typing import Literal

from pydantic import Field

from heedful.config.base import BaseConfig, Count
from heedful.launch.planning import MAX_JOBS


class SamplerConfig(BaseConfig):
    """The `hydra.sweeper.sampler.*` keys."""

    name: Literal["tpe", "random"] = "tpe"
    """`tpe` samples near the best trials so far. `random` samples each trial independently. Select
    one with `hydra/sweeper/sampler=NAME`."""
    seed: int | None = Field(None, ge=0)
    """The sampler's seed. With `n_jobs=1`, the same seed gives the same trials."""
    n_startup_trials: int = Field(10, ge=0)
    """The number of random trials before TPE begins."""


class SearchConfig(BaseConfig):
    """The `hydra.sweeper.*` keys. Their defaults are in conf/hydra/sweeper/optuna.yaml."""

    n_trials: Count = Field(le=MAX_JOBS)
    """The number of trials."""
    n_jobs: Count | None
    """The largest number of trials that run at the same time. Null fills this machine, or is 4 on a
    cluster."""
    pruner: Literal["hyperband", "median", "none"]
    """The rule that stops a trial whose validation scores are behind the others."""
    direction: Literal["minimize", "maximize"] | None
    """Whether the search minimizes or maximizes `monitor`. By default, it follows from the metric's
    name."""
    sampler: SamplerConfig


class SearchDefinition(BaseConfig):
    """All that is needed to compose further trials after the original command has ended."""

    config: SearchConfig
    overrides: list[str]
    config_dir: str | None
    config_name: str
    input_paths: dict[str, str]  # absolute, so that the working directory does not matter
    space: dict[str, str]  # each searched key's override
    # One valid point of the space, and its fingerprint, which detects a changed recipe.
    reference_values: dict[str, str]
    reference_fingerprint: str

    def is_same_search(self, other: SearchDefinition | None) -> bool:
        """Return whether the trials of `other` have the same recipe, data and search space."""
        keys = {"space", "input_paths", "reference_fingerprint"}
        return other is not None and other.model_dump(include=keys) == self.model_dump(include=keys)
