"""The callback that reports a trial's validations to its study, and ends a trial that is behind."""

from functools import cached_property
from pathlib import Path

import optuna
from lightning import Callback, LightningModule, Trainer
from optuna.pruners import BasePruner, HyperbandPruner, MedianPruner

from heedful.errors import RunPruned
from heedful.files import write_json
from heedful.launch.jobs import JobRequest
from heedful.launch.study import STUDY_NAME, load_trial, open_storage
from heedful.storage.runs import PRUNED


def build_pruner(name: str) -> BasePruner:
    """Build the pruner of `hydra.sweeper.pruner`. Its unit of resource is one validation."""
    if name == "hyperband":
        return HyperbandPruner(min_resource=1, reduction_factor=3)
    return MedianPruner(n_startup_trials=3)


class PruningCallback(Callback):
    """Raises `RunPruned`, on every rank, when the study's pruner rejects a validation."""

    def __init__(self, request: JobRequest) -> None:
        assert request.trial
        self.reference, self.directory = request.trial, request.directory
        self.monitor = request.config.monitor

    @cached_property
    def trial(self) -> optuna.Trial:
        study = optuna.load_study(
            study_name=STUDY_NAME,
            storage=open_storage(Path(self.reference.sweep_directory)),
            pruner=build_pruner(self.reference.pruner),
        )
        return load_trial(study, self.reference.number)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.sanity_checking or trainer.state.fn != "fit":
            return
        should_prune = trainer.is_global_zero and self._report_validation(trainer)
        if trainer.strategy.broadcast(should_prune):
            raise RunPruned

    def _report_validation(self, trainer: Trainer) -> bool:
        """Report the monitored metric. If the trial is pruned, save that and return True."""
        step = trainer.global_step
        # Trials are compared by the index of the validation, since their step counts may differ.
        steps = self.trial.user_attrs.get("validation_steps", [])
        if step not in steps:  # a resumed trial repeats those after its checkpoint
            self.trial.report(float(trainer.callback_metrics[self.monitor]), len(steps) + 1)
            self.trial.set_user_attr("validation_steps", [*steps, step])
        is_last = trainer.should_stop or step >= trainer.estimated_stepping_batches
        if is_last or not self.trial.should_prune():
            return False
        metrics = {
            name: float(value)
            for name, value in trainer.callback_metrics.items()
            if name.startswith("val/") and value.isfinite()
        }
        write_json(self.directory / PRUNED, {"step": step, "metrics": metrics})
        return True
