"""Starting and stopping the processes that run `heedful.launch.worker`."""

import json
import os
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from subprocess import PIPE, Popen, TimeoutExpired
from typing import Any

from heedful.launch.jobs import JobRequest

type Worker = Popen[str]

STOP_TIMEOUT_SECONDS = 60


def start_worker(log_level: int, environment: Mapping[str, str]) -> Worker:
    """Start a worker. It exits when its standard input closes, so it cannot outlive its parent."""
    return Popen(
        [sys.executable, "-P", "-m", "heedful.launch.worker", str(log_level)],
        stdin=PIPE,
        stdout=PIPE,
        encoding="utf-8",
        env={**os.environ, **environment, "HEEDFUL_PATH": os.pathsep.join(map(str, sys.path))},
    )


def call_worker(worker: Worker, action: str, request: JobRequest) -> dict[str, Any] | None:
    """Send one request and wait for the response. Return None if the worker exits without one."""
    assert worker.stdin and worker.stdout
    message = json.dumps({"action": action, **request.serialize()})
    with suppress(OSError, ValueError):  # a closed pipe, or no complete line
        os.write(worker.stdin.fileno(), f"{message}\n".encode())
        return json.loads(worker.stdout.readline())
    return None


def stop_workers(workers: Sequence[Worker], timeout_seconds: float = STOP_TIMEOUT_SECONDS) -> None:
    """Tell each worker to save a checkpoint and exit, and kill those that exceed the timeout."""
    for worker in workers:
        if worker.stdin:
            worker.stdin.close()
    deadline = time.monotonic() + timeout_seconds
    for worker in workers:
        try:
            worker.wait(max(deadline - time.monotonic(), 0))
        except TimeoutExpired:
            worker.kill()
            worker.wait()
        if worker.stdout:
            worker.stdout.close()


def describe_exit(worker: Worker) -> str:
    """Describe how a worker that gave no response has ended."""
    if (status := worker.wait()) >= 0:
        return f"The process exited with status {status}."
    hint = " The system may be out of memory." if -status == signal.SIGKILL else ""
    return f"The process was ended by signal {-status} ({signal.strsignal(-status)}).{hint}"
