"""Batches whose rows hold several pairs."""

from contextlib import nullcontext

import pytest
import torch
from helpers import build_small_model, sentences
from lightning.fabric.utilities import move_data_to_device
from simulated_graphs import SimulatedRecorder
from torch.testing import assert_close

from heedful.config.schema import validate
from heedful.tasks.translation.config import NoiseConfig
from heedful.tasks.translation.data.batches import Batch
from heedful.tasks.translation.data.static_shapes import pack_pairs_into_rows
from heedful.tasks.translation.metadata import TranslatorMetadata
from heedful.tasks.translation.module import TranslationModule
from heedful.tasks.translation.predictor import TranslationPredictor
from heedful.training.cuda_graphs import GraphedLoss


def build_module(**options):
    config = validate({"model": {"kind": "translator"}, "data": {"kind": "reverse"}})
    metadata = TranslatorMetadata(network=config.model.get_network_options())
    return TranslationModule(
        config, TranslationPredictor(build_small_model(**options), None, metadata), []
    )


def build_batch(pair_count, max_length):
    lengths = torch.randint(1, max_length, (2, pair_count)).tolist()
    return Batch.from_padded(*(sentences(*side) for side in lengths))


@pytest.mark.slow
@pytest.mark.parametrize("positions", ["sinusoidal", "learned", "rotary", "alibi", "relative"])
@pytest.mark.parametrize(("pair_count", "max_length"), [(1, 2), (40, 30), (7, 150)])
def test_loss_and_gradients_equal_those_of_the_original_batch(positions, pair_count, max_length):
    module, batch = (
        build_module(positions=positions, bias=True),
        build_batch(pair_count, max_length),
    )
    losses = [module.compute_loss(x) for x in (pack_pairs_into_rows(batch), batch)]
    assert_close(*losses)
    gradients = (torch.autograd.grad(loss, list(module.parameters())) for loss in losses)
    assert_close(*gradients, atol=1e-3, rtol=1e-4)


def test_batches_of_one_size_have_few_shapes_and_little_padding():
    batches = [pack_pairs_into_rows(build_batch(300, 28)) for _ in range(30)]
    assert len({batch.layout.present.shape for batch in batches}) <= 3
    assert min(batch.layout.present.float().mean() for batch in batches) > 0.7


def test_step_reads_no_tensor_value_on_the_host(monkeypatch):
    # The meta device has no values to read, and no autocast either.
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    module = build_module(dropout=0.1).to("meta")
    batch = move_data_to_device(pack_pairs_into_rows(build_batch(9, 20)), torch.device("meta"))
    module.compute_loss(batch).backward()
    assert all(parameter.grad.is_meta for parameter in module.parameters())


def test_graph_reads_the_noise_rate_of_each_step(monkeypatch):
    module, batch = build_module(), build_batch(9, 20)
    module.model_config.noise = NoiseConfig(rate=1, schedule="linear")
    graphed_loss, losses = GraphedLoss(module, SimulatedRecorder(module.device)), []
    for progress in 0, 1, 0:
        monkeypatch.setattr(TranslationModule, "progress", progress)
        losses.append(float(graphed_loss(batch)))
    assert len(graphed_loss.graphs) == 1
    assert losses[0] == pytest.approx(losses[2]) != losses[1]
