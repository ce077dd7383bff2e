"""The checks of a job that need its data."""

from collections.abc import Sequence

from heedful.config.schema import Config
from heedful.errors import UserError
from heedful.launch.execution import check_ranks
from heedful.launch.jobs import JobRequest
from heedful.launch.recipes import get_input_paths
from heedful.storage.runs import Run
lazy from heedful.experiments.pipeline import prepare


def _check_data_unchanged(request: JobRequest, config: Config) -> None:
    """Read the data of `config`. If the job has started, it must have the recorded hashes."""
    hashes = prepare(config).hashes
    recorded = Run(request.directory).environment.get("data", hashes)
    if sorted(hashes.values()) != sorted(recorded.values()):  # a file may have been renamed
        names = ", ".join(name for name, value in hashes.items() if value not in recorded.values())
        raise UserError(
            f"The data has changed since {request.directory} began ({names}). "
            "Name the original files, or start in a new directory."
        )


def check_job(request: JobRequest) -> None:
    """Raise `UserError` if the job cannot start. This also prepares its data in the cache."""
    check_ranks(request.config)
    _check_data_unchanged(request, request.config)


def check_input_files(requests: Sequence[JobRequest]) -> None:
    """Check each distinct set of input files against a job that has started on it, if one has.

    The files are read in this process, which may be on a login node without a GPU.
    """
    requests_by_paths = {
        tuple(paths.values()): request
        for request in sorted(requests, key=lambda x: bool(Run(x.directory).environment))
        if (paths := get_input_paths(request.config))
    }
    for request in requests_by_paths.values():
        config = request.config.model_copy(deep=True)
        config.trainer.accelerator, config.trainer.devices = "cpu", 1
        _check_data_unchanged(request, config)
