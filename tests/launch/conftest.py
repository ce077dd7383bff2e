import pytest

from heedful.launch import worker
from heedful.launch.jobs import JobResult
from heedful.launch.pool import WorkerPool


@pytest.fixture(scope="session")
def patch_workers():
    """Return a function that makes sweeps handle their workers' requests in this process."""

    def dispatch_requests(_, action, requests):
        for request in requests:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr("matplotlib.figure.Figure.savefig", lambda _, to, **__: to.touch())
                response = worker.handle_request({"action": action, **request.serialize()})
            if "signal" in response:
                raise KeyboardInterrupt
            yield JobResult(request, response.get("error"))

    return lambda patch: patch.setattr(WorkerPool, "_dispatch_requests", dispatch_requests)


@pytest.fixture
def in_process_workers(patch_workers, monkeypatch):
    patch_workers(monkeypatch)
