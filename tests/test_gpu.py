"""Everything that differs on a CUDA GPU. Without one, these tests are skipped."""

import copy
from collections import Counter

import pytest
import torch
from helpers import (
    DESCENT,
    NOISY,
    POSITIONS,
    SINE,
    TABLE,
    UNEVEN,
    assert_runs_close,
    assert_runs_equal,
    build_small_model,
    interrupt_at,
    sentences,
    weights,
    write_table,
)
from torch.testing import assert_close

import heedful
from heedful.errors import SignalInterrupt
from heedful.storage.runs import Run
from heedful.tasks.translation.data.batches import Batch
from heedful.training.history import HistoryRecorder
from heedful.transformer.kernels import compute_output_loss

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
GPU = "trainer.accelerator=gpu"
PRECISIONS = ["32-true", "bf16-mixed", "16-mixed"]
PARALLEL = [*NOISY, "model.decoder=parallel"]
FORECAST = [*TABLE, *DESCENT, "model.head_dropout=0"]


@pytest.fixture
def replays(monkeypatch):
    """Counts the replays of graphs in training, and in decoding."""
    counts, replay = Counter(), torch.cuda.CUDAGraph.replay

    def count_replay(graph):
        counts["decoding" if torch.is_inference_mode_enabled() else "training"] += 1
        replay(graph)

    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", count_replay)
    return counts


@pytest.mark.parametrize("positions", POSITIONS)
@pytest.mark.parametrize(
    ("dtype", "error"), [(None, 1e-4), (torch.bfloat16, 0.1), (torch.float16, 0.03)]
)
def test_gradients_equal_the_cpus(positions, dtype, error):
    model = build_small_model(width=64, positions=positions, bias=True, activation="gelu")
    source, target = sentences(7, 1, 33, 18), sentences(2, 21, 5, 30)

    def compute_gradient(model, device):
        batch = Batch.from_padded(source.to(device), target.to(device))
        with torch.autocast("cuda", dtype, enabled=dtype is not None):
            encoded = model.encode(batch.source, batch.source_layout)
            key_values = model.decoder.project_key_value(encoded, batch.source_layout)
            hidden = model.decode(batch.inputs, batch.layout, key_values)[None]
            compute_output_loss(
                hidden, model.output.weight, model.output.bias, batch.labels, 0.1
            ).backward()
        return torch.cat([p.grad.flatten() for p in model.parameters()]).cpu()

    actual, expected = (
        compute_gradient(copy.deepcopy(model).cuda(), "cuda"),
        compute_gradient(model, "cpu"),
    )
    assert (actual - expected).norm() < error * expected.norm()


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("recipe", [UNEVEN, FORECAST])
def test_training_equals_the_cpus(train, recipe, precision):
    write_table()
    recipe = [*recipe, "trainer.gradient_clip_val=9"]
    run, on_cpu = train(*recipe, GPU, f"trainer.precision={precision}"), train(*recipe)
    assert run.environment["hardware"]["gpu"]
    assert run.metrics["val/loss"] == pytest.approx(on_cpu.metrics["val/loss"], rel=0.05)
    if precision == "32-true":
        assert_runs_close(run, on_cpu)


@pytest.mark.parametrize("precision", PRECISIONS[:2])
@pytest.mark.parametrize(
    "recipe",
    [
        [*NOISY, "optimizer=adam", "model.positions=rotary", "model.consistency=1"],
        [*NOISY, "optimizer=muon", "model.noise.source=predicted", "trainer.gradient_clip_val=1"],
        PARALLEL,
        SINE,
        TABLE,
    ],
)
def test_no_step_waits_for_the_host(train, monkeypatch, recipe, precision):
    write_table()
    watched_steps, record_step = [], HistoryRecorder.on_train_batch_end

    def on_train_batch_end(self, trainer, *arguments):
        torch.cuda.set_sync_debug_mode("default")
        record_step(self, trainer, *arguments)
        if trainer.global_step in (6, 7):  # from here to the end of the next step
            watched_steps.append(trainer.global_step)
            torch.cuda.set_sync_debug_mode("error")

    monkeypatch.setattr(HistoryRecorder, "on_train_batch_end", on_train_batch_end)
    recipe = [*recipe, "trainer.max_steps=11", "cuda_graphs=false"]
    try:
        train(*recipe, GPU, f"trainer.precision={precision}", "trainer.val_check_interval=10")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert watched_steps


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    "recipe",
    [
        [*NOISY, "optimizer=muon", "cuda_graphs=false"],
        [*NOISY, "optimizer=muon", "cuda_graphs=true"],
        [*NOISY, "optimizer=adam", "trainer.gradient_clip_val=1", "cuda_graphs=true"],
        PARALLEL,
        SINE,
    ],
)
def test_a_deterministic_run_resumes_bit_for_bit(train, monkeypatch, recipe, precision, tmp_path):
    recipe = [*recipe, GPU, f"trainer.precision={precision}", "trainer.deterministic=true"]
    with monkeypatch.context() as patch, pytest.raises(SignalInterrupt):
        interrupt_at(patch, 5)
        train(*recipe, f"hydra.run.dir={tmp_path / 'run'}")
    assert_runs_equal(heedful.resume("run"), train(*recipe))


def test_a_sweep_and_its_reproduction(cli, tmp_path):
    options = ["seed=1,2", "hydra.launcher.jobs_per_gpu=2", "hydra.sweep.dir=sweep"]
    status, _, err = cli("train", "-m", *NOISY, *options)
    assert status == 0, err
    assert Run(tmp_path / "sweep/1").environment["hardware"]["accelerator"] == "cuda"
    status, _, err = cli("reproduce", "sweep/1")
    assert status == 0, err


@pytest.mark.parametrize("recipe", [UNEVEN, [*SINE, *DESCENT, "model.head_dropout=0"]])
def test_compiled_training_equals_plain(train, recipe):
    compiled = train(*recipe, GPU, "compile=true", "cuda_graphs=true")
    assert_runs_close(compiled, train(*recipe, GPU, "cuda_graphs=false"))


@pytest.mark.parametrize("options", [{"beam": 1}, {"beam": 5}, {"fast": True}, {"sample": True}])
@pytest.mark.parametrize("uses_graph", [False, True])
def test_decoding_equals_the_cpus(trained_reverse_run, replays, options, uses_graph):
    options = options | {"cuda_graphs": uses_graph}
    lines, model = (
        ["1 2 3", "", "9 8 7 6 5", *map(str, range(40))],
        heedful.load(trained_reverse_run),
    )
    assert model.translate(lines, **options) == model.to("cuda").translate(lines, **options)
    assert bool(replays["decoding"]) == uses_graph


def test_attention_weights_equal_the_cpus(trained_reverse_run):
    model = heedful.load(trained_reverse_run)
    on_cpu, actual = model.attention("1 2 3"), model.to("cuda").attention("1 2 3")
    for kind, (expected, *_) in on_cpu.items():
        assert_close(actual[kind][0], expected, atol=1e-4, rtol=0)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_equal_one(train):
    assert_runs_close(train(*UNEVEN, GPU, "trainer.devices=2"), train(*UNEVEN, GPU))


@pytest.mark.parametrize("precision", PRECISIONS[:2])
@pytest.mark.parametrize(
    "recipe",
    [
        [*UNEVEN, "model.both_directions=0.9", "trainer.accumulate_grad_batches=2"],
        [*UNEVEN, "model.positions=relative", "model.kv_heads=1", "model.consistency=1"],
        [*UNEVEN, "model.positions=alibi", "scheduler=linear", "trainer.gradient_clip_val=0.5"],
        [*UNEVEN, "optimizer.name=muon", "optimizer.lr=0.0003", "scheduler=linear"],
        FORECAST,
        [*FORECAST, "model.ensemble=3"],
        [*SINE, *DESCENT, "model.head_dropout=0", "model.loss=spectral"],
    ],
)
def test_cuda_graphs_equal_eager_training(train, replays, recipe, precision):
    write_table()
    recipe = [*recipe, GPU, f"trainer.precision={precision}"]
    expected = train(*recipe, "cuda_graphs=false")
    assert not replays["training"]
    actual = train(*recipe, "cuda_graphs=true")
    assert replays["training"] >= 5
    assert_close(
        weights(actual), weights(expected), rtol=0, atol=1e-5 if "32" in precision else 5e-3
    )


def test_cuda_graphs_draw_new_dropout_masks_at_each_step(train):
    recipe = ["optimizer.lr=0", "trainer.overfit_batches=1", "trainer.log_every_n_steps=1"]
    recipe += ["cuda_graphs=true"]
    losses = [row["train/loss"] for row in train(*NOISY, *recipe, GPU).curves["training"]]
    assert len(set(losses)) == len(losses)
