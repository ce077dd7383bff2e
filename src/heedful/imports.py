"""Classes that a config names by import path, and the trust check for saved configs."""

import importlib
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from heedful.errors import UserError

# True trusts every import path; a collection trusts only the paths in it.
Trust = bool | Collection[str]

_BUILT_IN_PATHS = {"heedful.transformer.attention.DotProduct"}


@contextmanager
def search_working_directory() -> Iterator[None]:
    """Let imports find modules in the working directory, after all others."""
    working_directory = str(Path.cwd())
    is_added = working_directory not in sys.path
    if is_added:
        sys.path.append(working_directory)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        if is_added:
            sys.path.remove(working_directory)


def import_object(path: str, key: str) -> Any:
    """Import `module.Name` or `module:Name`, the value of the config key `key`."""
    try:
        with search_working_directory():
            return resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"Cannot import {key}={path}: {error}. Give it as module.Class, with the "
            "module in this directory or on PYTHONPATH."
        ) from error


def find_import_paths(values: Any) -> set[str]:
    """Return every import path in nested config values, at any depth."""
    if isinstance(values, list | tuple):
        return set().union(*map(find_import_paths, values))
    if not isinstance(values, Mapping):
        return set()
    paths = {
        value
        for key, value in values.items()
        if value and isinstance(value, str)
        if key in ("_target_", "attention") or str(key).endswith("_class")
    }
    return paths | find_import_paths(list(values.values()))


def check_trust(values: Any, source: Path, trust: Trust) -> None:
    """Refuse saved `values` that name untrusted code. People share runs, so this is the default."""
    if trust is True:
        return
    if untrusted := find_import_paths(values) - _BUILT_IN_PATHS - set(trust or ()):
        raise UserError(
            f"{source} would import and run {', '.join(map(repr, sorted(untrusted)))}. "
            "If you trust that code, add --trust (in Python, trust=True)."
        )
