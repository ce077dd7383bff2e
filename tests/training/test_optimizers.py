"""Optimizers, schedules, precision and gradient accumulation."""

import math

import pytest
import torch
from helpers import QUICK, build_small_model, weights
from torch.testing import assert_close

from heedful.config.training import OptimizerConfig, SchedulerConfig
from heedful.training.optimizers import build_optimizer, orthogonalize
from heedful.training.schedulers import compute_lr_multiplier


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("constant", [0.1, 1, 1]),
        ("linear", [0.1, 1, 1 / 3]),
        ("cosine", [0.1, 1, 0.25]),
        ("inverse_sqrt", [0.1, math.sqrt(10 / 11), math.sqrt(10 / 71)]),
        ("step", [0.1, 1, 0.125]),
        ("plateau", [0.1, 0.5, 0.5]),
    ],
)
def test_schedules(name, expected):
    config = SchedulerConfig(name=name, warmup=0.1, every=4)
    actual = [
        compute_lr_multiplier(config, step, 100, 5, [3, 2, 2.5, 2, 1.9, 2]) for step in (0, 10, 70)
    ]
    assert actual == pytest.approx(expected)


def test_orthogonalize_keeps_singular_vectors_and_equalizes_singular_values():
    matrices = torch.randn(3, 16, 48)
    u, _, vh = torch.linalg.svd(matrices, full_matrices=False)
    core = u.mT @ orthogonalize(matrices) @ vh.mT
    sizes = core.diagonal(dim1=1, dim2=2)
    assert 0.6 < sizes.min() < sizes.max() < 1.25
    assert (core - sizes.diag_embed()).abs().max() < 0.1


def test_muon_is_adamw_outside_the_blocks():
    actual = {}
    for name in ("muon", "adamw"):
        torch.manual_seed(0)
        network = build_small_model()
        optimizer = build_optimizer(network, OptimizerConfig(name=name, weight_decay=0.1))
        for _ in range(3):
            for parameter in network.parameters():
                parameter.grad = torch.randn_like(parameter)
            optimizer.step()
        actual[name] = (
            network.embedding.weight,
            network.encoder.blocks[0].feed_forward.up_projection.weight,
        )
    assert_close(actual["muon"][0], actual["adamw"][0])
    assert not torch.allclose(actual["muon"][1], actual["adamw"][1])


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adam", "adamw", "muon"])
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_each_optimiser_learns_with_mixed_precision_clipping_and_accumulation(
    train, optimizer, precision
):
    run = train(
        *QUICK,
        *(f"optimizer={optimizer}", f"trainer.precision={precision}", "trainer.max_steps=8"),
        *("trainer.gradient_clip_val=1", "trainer.accumulate_grad_batches=2", "optimizer.lr=0.01"),
    )
    assert run.metrics["train/loss"] < run.curves["training"][0]["train/loss"]
    assert run.environment["precision"] == "bf16-mixed"


@pytest.mark.parametrize("parts", [3, 70])
def test_accumulation_does_not_change_the_recipe(train, parts):
    recipe = [
        *QUICK,
        "optimizer=adam",
        "optimizer.eps=1",
        "optimizer.lr=0.5",
        "trainer.max_steps=2",
    ]
    full, split = train(*recipe), train(*recipe, f"trainer.accumulate_grad_batches={parts}")
    assert_close(weights(split), weights(full), atol=1e-5, rtol=1e-4)
    assert split.metrics["train/tokens"] == full.metrics["train/tokens"]
    assert split.metrics["train/loss"] == pytest.approx(full.metrics["train/loss"], rel=1e-5)
