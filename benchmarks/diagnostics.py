"""The share of a run's CPU time that its diagnostics take, on one thread.

    python benchmarks/diagnostics.py experiment=multi30k trainer.max_steps=400

Two whole runs differ by more than 1% through noise, so this times the diagnostics' own calls. It
waits for TensorBoard's writer thread, whose time then counts too. Imports are not in the total.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

from harness import make_scratch_path

import heedful
from heedful.experiments import job
from heedful.tasks.plots import plot_losses
from heedful.training.diagnostics import StepDiagnostics
from heedful.training.log_writers import TensorBoardWriter
from heedful.training.loggers import RunLoggers

TIMED_CALLS = {
    "scalars": [
        (StepDiagnostics, "on_before_optimizer_step"),
        (StepDiagnostics, "on_train_batch_end"),
    ],
    "images": [(job, "draw_attention"), (RunLoggers, "log_image")],
}


def measure_diagnostics(overrides: list[str]) -> None:
    """Train once, and print the CPU seconds of each entry of `TIMED_CALLS`."""
    seconds: Counter[str] = Counter()

    def add_timer(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call_timed(*arguments: Any) -> Any:
            start = time.process_time()
            result = function(*arguments)
            seconds[name] += time.process_time() - start  # type: ignore[assignment]
            return result

        return call_timed

    def add_flush(function: Callable[..., Any]) -> Callable[..., Any]:
        def call_and_flush(writer: TensorBoardWriter, *arguments: Any, **keywords: Any) -> None:
            function(writer, *arguments, **keywords)
            writer.logger.experiment.flush()

        return call_and_flush

    plot_losses(
        make_scratch_path().with_suffix(".png"), [], []
    )  # every run loads the fonts once anyway
    with ExitStack() as stack:
        for name, calls in TIMED_CALLS.items():
            for owner, method in calls:
                timed_function = add_timer(name, getattr(owner, method))
                stack.enter_context(patch.object(owner, method, timed_function))
        for method in ("log_metrics", "log_image"):
            flushing_function = add_flush(getattr(TensorBoardWriter, method))
            stack.enter_context(patch.object(TensorBoardWriter, method, flushing_function))
        start = time.process_time()
        heedful.train(
            "threads=1", "trainer=cpu", f"hydra.run.dir={make_scratch_path()}", *overrides
        )
        total = time.process_time() - start
    print(f"run: {total:.1f} s")
    for name, value in [*seconds.items(), ("all diagnostics", seconds.total())]:
        print(f"{name}: {value:.3f} s, {value / total:.2%}")


if __name__ == "__main__":
    measure_diagnostics(sys.argv[1:])
