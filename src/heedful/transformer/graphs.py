"""CUDA graphs: a function's kernels are recorded once, and then launched together.

A GPU finishes most kernels of a step sooner than Python can launch the next one. A replay runs no
Python: it repeats the same kernels on the same memory. So a recorded function must take each value
that changes from a tensor, and must not move data between the host and the GPU.
"""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor


@contextmanager
def _suspend_garbage_collection() -> Iterator[None]:
    """Destroying an earlier graph would invalidate the recording."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class GraphRecorder:
    """Records graphs that share their memory, so each result is valid until the next replay."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.stream = device, torch.cuda.Stream(device)
        self.last_graph: torch.cuda.CUDAGraph | None = None  # keeps the memory pool alive

    @contextmanager
    def _use_stream(self) -> Iterator[None]:
        """The default stream cannot be recorded, so run on another, in the same order."""
        main_stream = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(main_stream)
        with torch.cuda.stream(self.stream):
            yield
        main_stream.wait_stream(self.stream)

    def warm_up[Result](self, function: Callable[[], Result]) -> Result:
        """Call `function`, so that libraries initialize and compile before it is recorded."""
        with self._use_stream():
            return function()

    def record[Result](self, function: Callable[[], Result]) -> Callable[[], Result]:
        """Record `function` without running its kernels, and return a function that runs them."""
        graph = torch.cuda.CUDAGraph()
        pool = self.last_graph.pool() if self.last_graph else None
        with self._use_stream(), _suspend_garbage_collection():
            with torch.inference_mode(False):  # it creates tensors that all graphs then update
                graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                result = function()
            finally:
                graph.capture_end()
        self.last_graph = graph

        def replay_graph() -> Result:
            graph.replay()
            return result

        return replay_graph

    def has_free_memory(self) -> bool:
        """Return whether the GPU could hold all of this process's memory a second time."""
        return torch.cuda.mem_get_info(self.device)[0] > torch.cuda.memory_reserved(self.device)


def build_constant(values: Sequence[float], like: Tensor) -> Tensor:
    """Compute `like.new_tensor(values)` without a copy from the host, which a graph cannot hold."""
    return torch.stack([like.new_full((), value) for value in values])
