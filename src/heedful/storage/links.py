"""Refuses symbolic links that lead out of a run, a sweep or a model directory.

Such a directory may come from someone else, and a link in it could make a command read, overwrite
or delete any of the user's files. The directory itself may be reached through a link.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from heedful.errors import UserError

# Directories whose contents other programs manage. W&B links its log files to the user's cache.
_SKIPPED_DIRECTORIES = ("wandb", ".git", ".venv")


def walk_entries(directory: str | os.PathLike[str]) -> Iterator[os.DirEntry[str]]:
    """Yield every entry below `directory`, without following links."""
    try:
        entries = list(os.scandir(directory))
    except FileNotFoundError, NotADirectoryError, PermissionError:  # nothing in it can be opened
        return
    for entry in entries:
        yield entry
        if entry.is_dir(follow_symlinks=False) and entry.name not in _SKIPPED_DIRECTORIES:
            yield from walk_entries(entry)


def _is_hub_blob(root: Path, target: Path) -> bool:
    """In Hugging Face's cache, each file in REPOSITORY/snapshots links to REPOSITORY/blobs."""
    repository = target.parent.parent
    return target.parent.name == "blobs" and repository / "snapshots" in root.parents


def check_inside(directory: Path, path: Path) -> None:
    """Raise `UserError` if a symbolic link makes `path` resolve to outside `directory`."""
    root, target = directory.resolve(), path.resolve()
    if not target.is_relative_to(root) and not _is_hub_blob(root, target):
        raise UserError(
            f"{path} leads through a symbolic link to {target}, outside {directory}. "
            "Delete the link, or replace it with a copy."
        )


def check_links(directory: Path) -> None:
    """Raise `UserError` if any symbolic link below `directory` leads out of it."""
    for entry in walk_entries(directory):
        if entry.is_symlink():
            check_inside(directory, Path(entry))
