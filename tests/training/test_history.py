"""Early stopping, the best weights, and divergence."""

import torch
from helpers import QUICK, weights
from torch.testing import assert_close

import heedful


def test_early_stopping_counts_validations_without_improvement(train):
    run = train(
        *QUICK, "optimizer.lr=0", "trainer.val_check_interval=2", "early_stopping.patience=3"
    )
    assert run.metrics["train/steps"] == 8


def test_saved_weights_are_those_of_the_best_validation(train):
    overfit = [
        "data.pairs=8",
        "optimizer.lr=0.02",
        "trainer.max_steps=60",
        "trainer.val_check_interval=5",
    ]
    run = train(*QUICK, *overfit, "scheduler=constant")
    assert run.metrics["val/loss"] == min(row["val/loss"] for row in run.curves["validations"])
    assert run.metrics["train/best_step"] < 60
    shorter_run = train(
        *QUICK,
        *overfit,
        "scheduler=constant",
        f"trainer.max_steps={run.metrics['train/best_step']}",
    )
    assert_close(weights(run), weights(shorter_run), atol=0, rtol=0)


def test_non_finite_loss_stops_the_run_and_keeps_a_finite_checkpoint(cli, tmp_path):
    status, out, err = cli(
        "train", *QUICK, "optimizer=adam", "optimizer.lr=1e30", "hydra.run.dir=run"
    )
    assert (status, out) == (2, "")
    assert "not finite" in err
    checkpoint = torch.load(tmp_path / "run/checkpoints/last.ckpt", weights_only=True)
    assert all(tensor.isfinite().all() for tensor in checkpoint["state_dict"].values())
    assert heedful.compare("run")["status"].tolist() == ["failed"]
