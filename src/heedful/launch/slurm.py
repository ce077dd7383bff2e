"""The launcher that submits jobs through submitit, to Slurm or to submitit's local executor."""

import sys
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import submitit

from heedful.errors import SignalInterrupt, UserError
from heedful.launch.execution import execute_job
from heedful.launch.jobs import JobRequest, JobResult, describe_error
from heedful.system.signals import handle_signals, raise_interrupt

# submitit takes these without the executor's name as a prefix.
_GENERIC_PARAMETERS = set(
    "name timeout_min mem_gb nodes cpus_per_task gpus_per_node tasks_per_node "
    "stderr_to_stdout".split()
)
MAX_ARRAY_SIZE = 1000  # below Slurm's default MaxArraySize
POLL_INTERVAL_SECONDS = 0.5


class SubmittedJob(submitit.helpers.Checkpointable):
    """Runs on the compute node. Requeued at its time limit, it resumes from its checkpoint."""

    def __call__(self, values: dict[str, Any], import_path: list[str]) -> str | None:
        sys.path[:] = import_path
        try:
            with handle_signals(raise_interrupt):
                execute_job(JobRequest.load(values))
        except SignalInterrupt as interrupt:
            sys.exit(128 + interrupt.signal)
        except Exception as error:
            return describe_error(error)
        return None


class SubmititLauncher:
    """Submits jobs as arrays, and waits for them. At most `capacity` are queued or running."""

    def __init__(
        self, cluster: str, parameters: dict[str, Any], sweep_directory: Path, capacity: int
    ) -> None:
        self.capacity = capacity
        self.running: dict[submitit.Job[str | None], JobRequest] = {}
        options = {
            key if key in _GENERIC_PARAMETERS else f"{cluster}_{key}": value
            for key, value in parameters.items()
            if key != "max_num_timeout"
        }
        try:
            self.executor = submitit.AutoExecutor(
                sweep_directory / ".submitit" / "%j",
                cluster,
                **{f"{cluster}_max_num_timeout": parameters["max_num_timeout"]},
            )
            self.executor.update_parameters(**options)
        except (RuntimeError, NameError, ValueError, AssertionError) as error:
            raise UserError(f"Cannot use hydra/launcher=submitit_{cluster}: {error}") from error

    def run_jobs(self, requests: Iterable[JobRequest]) -> Iterator[JobResult]:
        requests = iter(requests)
        while True:
            while batch := list(
                islice(requests, min(self.capacity - len(self.running), MAX_ARRAY_SIZE))
            ):
                self._submit_array(batch)
            if not self.running:
                return
            time.sleep(POLL_INTERVAL_SECONDS)
            for job in [job for job in self.running if job.done()]:
                failure = job.exception()
                error = str(failure) if failure else next(filter(None, job.results()), None)
                yield JobResult(self.running.pop(job), error)

    def close(self) -> None:
        for job in self.running:
            job.cancel(check=False)

    def _submit_array(self, requests: list[JobRequest]) -> None:
        values = [request.serialize() for request in requests]
        import_paths = [list(map(str, sys.path))] * len(requests)
        try:
            jobs = self.executor.map_array(SubmittedJob(), values, import_paths)
        except (submitit.core.utils.FailedJobError, submitit.core.utils.FailedSubmissionError) as e:
            raise UserError(f"The cluster refused the jobs: {e}") from e
        self.running |= zip(jobs, requests, strict=True)
