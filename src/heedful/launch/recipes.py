"""A config's recipe, as opposed to the location of its files and the hardware that it runs on."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from heedful.config.compose import Composer
from heedful.config.names import flatten
from heedful.config.schema import Config
from heedful.errors import UserError

RESOURCE_KEYS = (
    "threads",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.enable_progress_bar",
)


def get_input_paths(config: Config) -> dict[str, str]:
    """Return the paths of the files and models that `config` reads, by key."""
    return {
        key: value
        for key, value in flatten(config.model_dump(include={"data", "model"}))
        if isinstance(value, str) and Path(value).is_absolute()
    }


def compute_fingerprint(config: Config, ignored_keys: Sequence[str] = ()) -> str:
    """Return a hash of `config` that stays the same when its input files move."""
    values = dict(flatten(config.model_dump())) | dict.fromkeys(get_input_paths(config), "path")
    text = json.dumps({k: v for k, v in values.items() if k not in ignored_keys}, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def apply_resume_overrides(composer: Composer, config: Config, overrides: Sequence[str]) -> Config:
    """Return `config` with new paths or resources. Raise `UserError` for any other change."""
    updated = composer.apply_overrides(config.model_dump(), overrides)
    old_values, new_values = (dict(flatten(x.model_dump())) for x in (config, updated))
    path_keys = get_input_paths(config).keys() & get_input_paths(updated).keys()
    for key in old_values | new_values:
        old, new = old_values.get(key), new_values.get(key)
        if old != new and key not in path_keys and key not in RESOURCE_KEYS:
            raise UserError(
                f"{key}={new} would change the recipe, which has {key}={old}. resume takes new "
                f"paths for moved files, and {', '.join(RESOURCE_KEYS)}. To train a changed "
                "recipe, use heedful reproduce."
            )
    return updated
