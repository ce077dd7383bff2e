"""One job, from a validated config and a directory. Every way of training calls `run_job`."""

import logging
import math
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning import Callback

from heedful.config.schema import Config
from heedful.console import log, log_to_file, stderr_handler
from heedful.errors import RunPruned, UserError
from heedful.experiments.environment import describe_environment
from heedful.experiments.figures import draw_attention
from heedful.experiments.pipeline import prepare
from heedful.files import write_json, write_text
from heedful.storage.runs import FAILURE, METRICS, Run, lock_run_directory, to_yaml, write_config
from heedful.system import cluster, devices
from heedful.system.memory import reuse_freed_memory
from heedful.tasks.plots import plot_losses
from heedful.training.job import Job
from heedful.training.loggers import RunLoggers
from heedful.training.trainer import isolate_lightning
from heedful.transformer.kernels import CPU_HAS_BF16

_LOGGED_PLOTS = ("test", "forecast")  # a task may write these into `plots/`


def run_job(config: Config, directory: Path, callbacks: Sequence[Callback] = ()) -> None:
    """Train, test and save into `directory`, resuming from whatever is there.

    `callbacks` are added to the main stage. One may raise `RunPruned`, which is not a failure.
    """
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(config.threads or 1)
        stack.enter_context(reuse_freed_memory())
        stack.enter_context(isolate_lightning(config))
        if not cluster.is_global_zero():
            stack.callback(stderr_handler.setLevel, stderr_handler.level)
            stderr_handler.setLevel(logging.CRITICAL)
            pipeline = prepare(config)
            pipeline.run(Job(pipeline.config, directory, None, callbacks))
            return
        stack.enter_context(lock_run_directory(directory))
        if (directory / METRICS).exists():
            return
        stack.enter_context(log_to_file(directory / "train.log"))
        (directory / FAILURE).unlink(missing_ok=True)
        try:
            _run_rank_zero(config, Run(directory), callbacks)
        except RunPruned:
            raise
        except Exception as error:
            log.debug("The run failed.", exc_info=True)
            kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
            write_text(directory / FAILURE, f"{kind}{error}\n")
            raise


def _record_environment(run: Run, environment: dict[str, Any]) -> str:
    """Save `environment` as the run's first, or among its `resumes`. Return the run's id."""
    if not (saved := run.environment):
        saved = environment | {"id": uuid.uuid4().hex[:16]}
    elif sorted(saved["data"].values()) != sorted(environment["data"].values()):
        hashes = environment["data"].items()
        changed = ", ".join(name for name, value in hashes if value not in saved["data"].values())
        raise UserError(f"The data has changed since {run} began ({changed}). Start a new run.")
    elif not any(environment.items() <= x.items() for x in (saved, *saved.get("resumes", []))):
        saved["resumes"] = [*saved.get("resumes", []), environment]
    write_json(run / "environment.json", saved)
    return saved["id"]


def _warn_about_precision(config: Config) -> None:
    precision = devices.select_precision(config)
    if precision != config.trainer.precision:
        log.warning("Lightning does not run fp16 on a CPU, so this run uses bf16-mixed.")
    if (
        precision.startswith("bf16")
        and devices.select_accelerator(config) == "cpu"
        and not CPU_HAS_BF16
    ):
        log.warning(f"This CPU has no bf16 units: {precision} is several times slower than fp32.")


def _run_rank_zero(config: Config, run: Run, callbacks: Sequence[Callback]) -> None:
    pipeline = prepare(config).fit_to_max_time(config)
    config = pipeline.config
    run_id = _record_environment(run, describe_environment(config, pipeline.hashes))
    write_config(config, run.path)
    log.info(f"{to_yaml(pipeline.summary)}Training in {run}")
    _warn_about_precision(config)
    with RunLoggers(config, run.path, run_id) as loggers:
        draw_figures = partial(draw_attention, pipeline)
        job = Job(config, run.path, loggers, callbacks, pipeline.save_snapshot, draw_figures)
        results = pipeline.run(job)
        totals = {
            f"train/{name}": sum(getattr(history, name) for history in job.histories.values())
            for name in ("seconds", "validation_seconds", "resumed_from_step")
        }
        metrics = {
            name: value
            for name, value in sorted((job.metrics | totals | results).items())
            if not isinstance(value, float) or math.isfinite(value)
        }
        loggers.log_results(metrics, job.metrics["train/steps"])
        for name in _LOGGED_PLOTS if loggers.shows_images else ():
            if (path := run / f"plots/{name}.png").is_file():
                loggers.log_image(f"plots/{name}", path.read_bytes(), job.metrics["train/steps"])
    history = job.histories[None]
    plot_losses(
        run.path / "plots" / "loss.png",
        [row for row in history.training if "train/loss" in row],
        [row for row in history.validations if "val/loss" in row],
    )
    write_json(run / METRICS, metrics)
