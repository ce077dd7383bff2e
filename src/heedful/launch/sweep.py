"""A sweep's directory: its runs, and the manifest `sweep.yaml` that lists them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from heedful.config.base import BaseConfig
from heedful.errors import UserError
from heedful.files import remove_path, write_text
from heedful.launch.launchers import LauncherConfig
from heedful.launch.planning import PlannedJob
from heedful.launch.search_config import SearchDefinition
from heedful.storage import runs
from heedful.storage.models import wrap_read_errors
from heedful.storage.runs import CONFIG, FRAME, SWEEP, Run
from heedful.system.cluster import is_global_zero
lazy from heedful.data.tables.files import save_frame


class Manifest(BaseConfig):
    """The contents of `sweep.yaml`. Each mapping's keys are the names of the jobs' directories."""

    jobs: dict[str, str] = {}  # each job's label: the overrides that distinguish it
    fingerprints: dict[str, str] = {}
    launcher: LauncherConfig = LauncherConfig()
    search: SearchDefinition | None = None


@dataclass(frozen=True)
class Sweep(PathLike[str], Sequence[Run]):
    """A sweep's directory. It is accepted wherever a path is, and is a sequence of its runs."""

    # Jobs are added in three steps: their directories are created under `.staging`, the manifest is
    # replaced, and the directories move to their paths. `recover` completes or undoes these steps.

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    def __iter__(self) -> Iterator[Run]:
        return iter(self.runs)

    def __getitem__(self, index: Any) -> Any:
        return self.runs[index]

    def __len__(self) -> int:
        return len(self.runs)

    @property
    def labels(self) -> dict[str, str]:
        """The overrides that distinguish each job, by the name of its directory."""
        return self.read_manifest().jobs

    @property
    def runs(self) -> list[Run]:
        """The runs, in the order in which they were added."""
        return [Run(self.path / x) for x in self.labels if (self.path / x / CONFIG).is_file()]

    @property
    def staging_directory(self) -> Path:
        return self.path / ".staging"

    def read_manifest(self) -> Manifest:
        """Read `sweep.yaml`, or return an empty manifest if there is none yet."""
        if not (self.path / SWEEP).is_file():
            return Manifest()
        with wrap_read_errors(self.path / SWEEP):
            manifest = Manifest.model_validate(runs.read_yaml(self.path / SWEEP))
        for name in manifest.jobs:
            if Path(name).anchor or ".." in Path(name).parts:
                raise UserError(f"{self.path / SWEEP} names a job outside the sweep: {name}")
        return manifest

    def write_manifest(self, manifest: Manifest) -> None:
        write_text(self.path / SWEEP, runs.to_yaml(manifest.model_dump(exclude_defaults=True)))

    def check_directory(self) -> None:
        """Raise `UserError` if the directory holds something other than a sweep."""
        is_sweep = self.staging_directory.is_dir() or (self.path / SWEEP).is_file()
        if is_global_zero() and not is_sweep:
            runs.check_directory_unused(self.path)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the sweep's lock, and `recover` both on entry and on exit."""
        if not is_global_zero():
            yield
            return
        is_new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        with runs.lock_run_directory(self.path):
            self.recover()
            try:
                yield
            finally:
                self.recover()
                is_empty = all(path.name.startswith(".") for path in self.path.iterdir())
                if is_new and is_empty:  # the sweep was refused or interrupted
                    with suppress(OSError):  # Windows cannot delete the open lock file
                        remove_path(self.path)

    def recover(self) -> None:
        """Move the staged jobs that the manifest lists to their paths, and delete the others."""
        if not self.staging_directory.is_dir():
            return
        for name in self.labels:
            if (self.staging_directory / name).is_dir():
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (self.staging_directory / name).rename(self.path / name)
        if not (self.path / SWEEP).is_file():
            (self.path / FRAME).unlink(missing_ok=True)
        remove_path(self.staging_directory)

    def stage_frame(self, frame: Any) -> None:
        """Save the data frame that all jobs share. An existing sweep must have the same one."""
        self.staging_directory.mkdir(exist_ok=True)
        staged_path, path = self.staging_directory / FRAME, self.path / FRAME
        save_frame(frame, staged_path)
        if not path.exists():
            staged_path.rename(path)
        elif staged_path.read_bytes() != path.read_bytes():
            raise UserError(f"{self} was run on another data frame. Name a new hydra.sweep.dir.")

    def stage_job(self, job: PlannedJob) -> Path:
        """Create the directory of `job` under `.staging`, and return its path there."""
        if (self.path / job.name).exists() or (self.staging_directory / job.name).exists():
            raise UserError(f"hydra.sweep.subdir gives two jobs the same directory, {job.name}.")
        runs.write_config(job.config, self.staging_directory / job.name)
        return self.staging_directory / job.name

    def commit_jobs(self, manifest: Manifest, jobs: Sequence[PlannedJob]) -> None:
        """Add `jobs` to `manifest`, save it, and move the staged directories to their paths."""
        for job in jobs:
            manifest.jobs[job.name], manifest.fingerprints[job.name] = job.label, job.fingerprint
        self.write_manifest(manifest)
        self.recover()
