"""A process that trains for its parent: one rank of a job, or a sweep's jobs one after another.

    python -m heedful.launch.worker LOG_LEVEL

Each line of standard input is a JSON request, whose `action` is `check` or `run`. Each response
is a line of JSON with the `time` at which the request ended, and its `error` or `signal` if any.
"""

import gc
import importlib
import json
import os
import queue
import signal
import sys
import threading
import time
import traceback
from typing import Any

from heedful.console import stderr_handler
from heedful.errors import SignalInterrupt, UserError
from heedful.launch.execution import execute_job
from heedful.launch.jobs import JobRequest, describe_error
from heedful.launch.processes import STOP_TIMEOUT_SECONDS
from heedful.system.cluster import is_global_zero
from heedful.system.signals import handle_signals, raise_interrupt
lazy from heedful.launch.checks import check_job

type Message = dict[str, Any]


def _read_requests(descriptor: int, requests: queue.Queue[Message | None]) -> None:
    """Queue each request. When the pipe closes, the parent has finished or died: stop the job."""
    with open(descriptor, "rb", buffering=0) as pipe:  # unbuffered, so that it holds no lock
        for line in pipe:
            requests.put(json.loads(line))
    requests.put(None)  # ends the loop, if the job handles the signal and still returns
    signal.raise_signal(signal.SIGTERM)
    time.sleep(STOP_TIMEOUT_SECONDS)
    os._exit(1)


def handle_request(message: Message) -> Message:
    """Check or run one job, and return the response."""
    try:
        request = JobRequest.load(message)
        if message["action"] == "check":
            check_job(request)
        else:
            with handle_signals(raise_interrupt):
                execute_job(request)
    except SignalInterrupt as interrupt:
        return {"signal": interrupt.signal}
    except Exception as error:
        if not is_global_zero() and not isinstance(error, UserError):
            traceback.print_exc()  # only rank 0 has a log file
        return {"error": describe_error(error)}
    return {}


def serve_requests() -> int:
    """Handle requests until a signal or the parent's exit, and return the exit status."""
    sys.path[:] = os.environ["HEEDFUL_PATH"].split(os.pathsep)
    stderr_handler.setLevel(int(sys.argv[1]))
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # between jobs there is nothing to save
    # The pipes move to private descriptors, so that a `print` cannot corrupt a response.
    request_descriptor, responses = os.dup(0), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    # On Windows, importing numpy hangs while a thread reads standard input (numpy issue 24290).
    gc.disable()  # the imports create a million objects, and none is garbage
    for name in ("numpy", "torch", "heedful.experiments.job"):
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    requests: queue.Queue[Message | None] = queue.Queue()
    threading.Thread(
        target=_read_requests, args=[request_descriptor, requests], daemon=True
    ).start()

    while message := requests.get():
        response = handle_request(message)
        try:
            print(json.dumps(response | {"time": time.time()}), file=responses)
        except BrokenPipeError:
            return 1
        if "signal" in response:
            return 128 + response["signal"]
        gc.collect()
    return 0


if __name__ == "__main__":
    status = serve_requests()
    sys.stderr.flush()
    os._exit(status)  # everything is saved, and unloading torch would take another second
