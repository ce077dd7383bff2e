"""Runs one job: in this process or, for several devices, in a new process for each rank."""

import math
import socket
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

from heedful.config.schema import Config
from heedful.console import stderr_handler
from heedful.errors import RunPruned, SignalInterrupt, UserError
from heedful.files import write_text
from heedful.launch.jobs import JobRequest
from heedful.launch.processes import (
    STOP_TIMEOUT_SECONDS,
    Worker,
    call_worker,
    describe_exit,
    start_worker,
    stop_workers,
)
from heedful.storage.runs import FAILURE, Run, lock_run_directory, write_config
from heedful.system import cluster, devices
lazy from heedful.experiments.job import run_job
lazy from heedful.launch.pruning import PruningCallback

FAILURE_TIMEOUT_SECONDS = 10  # after one rank has failed, the others may wait for it forever

type Response = dict[str, Any] | None


def check_ranks(config: Config) -> None:
    """Raise `UserError` if the ranks of `config` are neither started nor can be started here."""
    cluster.check_started_ranks(devices.count_devices(config), config.trainer.num_nodes)


def execute_job(request: JobRequest) -> Run:
    """Train the job of `request` until it finishes or is pruned."""
    config = devices.resolve_resources(request.config)
    check_ranks(config)
    if devices.get_world_size(config) > 1 and not cluster.is_distributed():
        with lock_run_directory(request.directory):  # rank 0 takes the lock next
            (request.directory / FAILURE).unlink(missing_ok=True)
            write_config(config, request.directory)
        _run_ranks(request, devices.get_world_size(config))
    else:
        with devices.hide_unused_gpus(config), suppress(RunPruned):
            run_job(config, request.directory, [PruningCallback(request)] if request.trial else [])
    return Run(request.directory)


def _start_ranks(world_size: int) -> list[Worker]:
    """Start the ranks as torchrun does. Lightning's launcher would repeat the whole command."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GROUP_RANK": "0"}
    shared |= {"WORLD_SIZE": str(world_size), "LOCAL_WORLD_SIZE": str(world_size)}
    return [
        start_worker(stderr_handler.level, shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)})
        for rank in range(world_size)
    ]


def _is_success(response: Response) -> bool:
    return response is not None and response.keys() == {"time"}


def _wait_for_ranks(calls: list[Future[Response]]) -> dict[int, Response]:
    """Wait until every rank succeeds or one does not. Return the unsuccessful responses by rank."""
    pending = set(calls)
    while pending:
        # With a timeout, since Windows delivers Ctrl-C only between waits.
        done, pending = wait(pending, timeout=1, return_when=FIRST_COMPLETED)
        if failures := {calls.index(x): x.result() for x in done if not _is_success(x.result())}:
            return failures
    return {}


def _run_ranks(request: JobRequest, world_size: int) -> None:
    workers, timeout_seconds = _start_ranks(world_size), STOP_TIMEOUT_SECONDS
    with ThreadPoolExecutor(world_size) as threads:
        try:
            calls = [threads.submit(call_worker, worker, "run", request) for worker in workers]
            failures = _wait_for_ranks(calls)
            if not failures:
                return
            # The earliest event is the cause: the other ranks then fail to reach that rank.
            rank = min(failures, key=lambda rank: (failures[rank] or {}).get("time", -math.inf))
            response = failures[rank] or {"error": describe_exit(workers[rank])}
            if "signal" in response:
                raise SignalInterrupt(response["signal"])
            timeout_seconds = FAILURE_TIMEOUT_SECONDS
        finally:
            stop_workers(workers, timeout_seconds)
    if Run(request.directory).status != "finished":
        message = f"Rank {rank} failed. {response['error']}"
        write_text(request.directory / FAILURE, f"{message}\n")
        raise UserError(message)
