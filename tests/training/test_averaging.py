"""`checkpoint.average` and `checkpoint.ema`, against weights that are recorded independently."""

import pytest
import torch
from helpers import (
    NOISY,
    QUICK,
    TABLE,
    assert_runs_equal,
    interrupt_at,
    weights,
    write_table,
)
from torch.testing import assert_close

import heedful
from heedful.errors import SignalInterrupt
from heedful.training.module import BaseModule
from heedful.training.seeding import StepSeeder

RECIPE = [*NOISY, "trainer.max_steps=8", "trainer.val_check_interval=2"]


@pytest.fixture
def averages_win(monkeypatch):
    """Lower the loss of the validations after training, which are those of the averages."""
    log_exact = BaseModule.log_exact

    def log_lower_loss(module, metrics):
        is_average = module.trainer.state.fn == "validate"
        log_exact(module, metrics | {"val/loss": -1.0} if is_average else metrics)

    monkeypatch.setattr(BaseModule, "log_exact", log_lower_loss)


@pytest.fixture
def trajectory(monkeypatch):
    """The network's parameters after each step, by step. A later stage replaces an earlier one."""
    parameters = {}

    def record_parameters(_, trainer, module, *__):
        named = module.network.named_parameters()
        parameters[trainer.global_step] = {name: x.detach().clone() for name, x in named}

    monkeypatch.setattr(StepSeeder, "on_train_batch_end", record_parameters)
    return parameters


def compute_expected_weights(trajectory, method, last_step):
    """Return the mean of the last three validated models, or the EMA with decay 0.7."""
    shares = {step: 0.7 ** (last_step - step) for step in range(1, last_step + 1)}
    if method == "average":
        shares = dict.fromkeys(range(2, last_step + 1, 2)[-3:], 1)
    return {
        name: sum(share * trajectory[step][name] for step, share in shares.items())
        / sum(shares.values())
        for name in trajectory[1]
    }


METHODS = [("average", "checkpoint.average=3"), ("ema", "checkpoint.ema=0.7")]


@pytest.mark.parametrize(("method", "override"), METHODS)
def test_better_average_is_kept_and_resumes_exactly(
    train, trajectory, averages_win, monkeypatch, method, override
):
    run = train(*RECIPE, override, "trainer.accumulate_grad_batches=2")
    assert run.metrics[f"train/uses_{method}"] == 1
    assert run.metrics["val/loss"] == -1
    expected = compute_expected_weights(trajectory, method, run.metrics["train/best_step"])
    assert_close(weights(run), expected)
    with monkeypatch.context() as patch, pytest.raises(SignalInterrupt):
        interrupt_at(patch, 10)
        train(*RECIPE, override, "trainer.accumulate_grad_batches=2", "hydra.run.dir=run")
    assert_runs_equal(heedful.resume("run"), run)


def test_worse_average_is_rejected(train, trajectory):
    """Early in training each step improves, so an average lags behind the last model."""
    options = ["trainer.max_steps=4", "trainer.val_check_interval=2"]
    run = train(*QUICK, *options, "checkpoint.average=2", "checkpoint.ema=0.9")
    assert (run.metrics["train/uses_average"], run.metrics["train/uses_ema"]) == (0, 0)
    assert [row["step"] for row in run.curves["validations"]] == [2, 4]
    assert run.metrics["val/loss"] == run.curves["validations"][-1]["val/loss"]
    assert all(torch.equal(x, trajectory[4][name]) for name, x in weights(run).items())


@pytest.mark.slow
@pytest.mark.parametrize(("method", "override"), METHODS)
def test_refit_averages_as_the_main_stage_chose(train, trajectory, averages_win, method, override):
    write_table()
    run = train(*TABLE, "trainer.val_check_interval=2", override)
    assert run.metrics[f"train/uses_{method}"] == 1
    expected = compute_expected_weights(trajectory, method, run.metrics["train/best_step"])
    assert_close({name: weights(run)[name] for name in expected}, expected)
