"""The launchers for this machine: a pool of workers, or the ranks that torchrun has started."""

import logging
import os
import queue
import threading
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from typing import Any, Literal

from heedful.config.names import flatten
from heedful.config.schema import Config
from heedful.imports import find_import_paths
from heedful.launch.execution import execute_job
from heedful.launch.jobs import JobRequest, JobResult
from heedful.launch.processes import Worker, call_worker, describe_exit, start_worker, stop_workers
from heedful.system import devices

MAX_JOBS_PER_GPU = 4
SMALL_JOB_BYTES = 5 * 2**30
SMALL_JOB_LIMITS = {
    "model.width": 256,
    "model.feedforward": 1024,
    "model.encoder_layers": 6,
    "model.decoder_layers": 6,
    "data.batch_tokens": 4096,
    "data.batch_size": 256,
    "data.window": 1024,
}


def _is_small_job(config: Config) -> bool:
    """Return whether a job leaves a GPU mostly idle. Sizes that follow the data are small."""
    values = dict(flatten(config.model_dump(include={"model", "data"})))
    return (
        devices.count_devices(config) == 1
        and not find_import_paths(config.model_dump(exclude={"logger"}))
        and not (values.get("model.start_from") or values.get("model.distill_from"))
        and all((values.get(key) or 0) <= limit for key, limit in SMALL_JOB_LIMITS.items())
    )


def _count_jobs_per_gpu(configs: Sequence[Config], gpu_count: int) -> int:
    """Return how many of these jobs share a GPU. Each needs a core, and its own memory."""
    if not all(map(_is_small_job, configs)):
        return 1
    memory_limit = devices.get_gpu_memory_bytes() // SMALL_JOB_BYTES
    return max(min(MAX_JOBS_PER_GPU, memory_limit, devices.count_cores() // gpu_count), 1)


def assign_resources(
    configs: Sequence[Config], jobs_per_gpu: int | Literal["auto"] = 1
) -> list[dict[str, str]]:
    """Divide the GPUs or the cores among workers, and return each one's environment variables."""
    device_count = max(map(devices.count_devices, configs))
    is_cpu_only = all(config.trainer.accelerator == "cpu" for config in configs)
    # The version of a CPU build saves the two seconds that importing torch takes.
    if is_cpu_only or "+cpu" in version("torch") or not (gpu_count := devices.count_cuda_gpus()):
        thread_count = max(config.threads or 1 for config in configs)
        worker_count = max(devices.count_cores() // (thread_count * device_count), 1)
        return [{"OMP_NUM_THREADS": str(thread_count)}] * worker_count
    if any(isinstance(config.trainer.devices, list) for config in configs):
        return [{}]  # the jobs name their GPUs, so they run one at a time
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpu_count))))
    environments = [
        {"CUDA_VISIBLE_DEVICES": ",".join(visible.split(",")[start : start + device_count])}
        for start in range(0, max(gpu_count - device_count + 1, 1), device_count)
    ]
    if jobs_per_gpu == "auto":
        jobs_per_gpu = _count_jobs_per_gpu(configs, gpu_count)
    return environments * jobs_per_gpu  # no GPU gets a second job before each has one


class WorkerPool:
    """Runs jobs in parallel, in processes that import torch once. A dead worker is replaced."""

    def __init__(self, environments: Sequence[dict[str, str]]) -> None:
        self.environments = environments
        self.workers: dict[int, Worker] = {}
        self.responses: queue.Queue[tuple[int, dict[str, Any] | None]] = queue.Queue()

    def run_jobs(self, requests: Iterable[JobRequest]) -> Iterator[JobResult]:
        return self._dispatch_requests("run", iter(requests))

    def check_jobs(self, requests: Iterable[JobRequest]) -> Iterator[JobResult]:
        """Yield the result of `check_job` for each request."""
        return self._dispatch_requests("check", iter(requests))

    def close(self) -> None:
        stop_workers(list(self.workers.values()))

    def _dispatch_requests(
        self, action: str, requests: Iterator[JobRequest]
    ) -> Iterator[JobResult]:
        running: dict[int, JobRequest] = {}
        while True:
            for index in range(len(self.environments)):
                if index not in running and (request := next(requests, None)):
                    running[index] = request
                    self._send_request(index, action, request)
            if not running:
                return
            try:  # with a timeout, since Windows delivers Ctrl-C only between waits
                index, response = self.responses.get(timeout=1)
            except queue.Empty:
                continue
            if response is None or "signal" in response:
                worker = self.workers.pop(index)
                response = {"error": describe_exit(worker)}
                stop_workers([worker])
            yield JobResult(running.pop(index), response.get("error"))

    def _send_request(self, index: int, action: str, request: JobRequest) -> None:
        if index not in self.workers:
            self.workers[index] = start_worker(logging.WARNING, self.environments[index])
        worker = self.workers[index]
        threading.Thread(
            target=lambda: self.responses.put((index, call_worker(worker, action, request))),
            daemon=True,
        ).start()


class RankLauncher:
    """Runs each job in this process, which torchrun or srun has started as one of its ranks.

    A failure ends the sweep, since the other ranks cannot leave the job at the same point.
    """

    def run_jobs(self, requests: Iterable[JobRequest]) -> Iterator[JobResult]:
        for request in requests:
            execute_job(request)
            yield JobResult(request, None)

    def close(self) -> None:
        pass
