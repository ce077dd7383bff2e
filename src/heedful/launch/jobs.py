"""What a sweep asks a launcher to run, and what it gets back."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol, Self

from heedful.config.schema import Config
from heedful.errors import UserError
from heedful.storage.runs import CONFIG, read_config


class TrialReference(NamedTuple):
    """The trial of a search to which a job reports its validations."""

    sweep_directory: str
    number: int
    pruner: str


@dataclass(frozen=True)
class JobRequest:
    """A config to train, and the run directory in which it is saved."""

    config: Config
    directory: Path
    trial: TrialReference | None = None

    def serialize(self) -> dict[str, object]:
        """Return the JSON values from which another process can `load` this request."""
        return {"directory": str(self.directory), "trial": self.trial}

    @classmethod
    def load(cls, values: dict) -> Self:
        """Rebuild a serialized request. The process that sent it has checked the config's trust."""
        directory = Path(values["directory"])
        trial = TrialReference(*values["trial"]) if values["trial"] else None
        return cls(read_config(directory / CONFIG, trust=True), directory, trial)


class JobResult(NamedTuple):
    request: JobRequest
    error: str | None  # None if the job finished or was pruned


class Launcher(Protocol):
    """Runs the jobs of a sweep."""

    def run_jobs(self, requests: Iterable[JobRequest]) -> Iterator[JobResult]:
        """Yield each job's result as it ends.

        A request is taken only when it can start, so a search can choose it from the results.
        """

    def close(self) -> None:
        """Stop the jobs that are still running."""


def describe_error(error: Exception) -> str:
    """Return the one message that stands for `error` in a log or in `failure.txt`."""
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
