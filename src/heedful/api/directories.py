"""The directory of a run that is derived from a saved one."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from heedful.config.overrides import (
    get_override_key,
    is_hydra_override,
    parse_override,
    quote_override,
)
from heedful.errors import UserError


def choose_output_directory(overrides: Sequence[str], command: str, suffix: str) -> Path:
    """Return the `hydra.run.dir` of `overrides`, or a new path in outputs/ ending in `suffix`."""
    directory = Path("outputs", f"{datetime.now():%Y-%m-%d_%H-%M-%S_%f}_{suffix}")
    for override in filter(is_hydra_override, overrides):
        if (key := get_override_key(override)) != "hydra.run.dir":
            raise UserError(f"{command} takes hydra.run.dir, but not {key}.")
        directory = Path(str(parse_override(quote_override(override)).value()))
    return directory.expanduser().absolute()
