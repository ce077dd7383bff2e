"""The translation loss, with noise, glancing and swapped batches."""

import pytest
import torch
import torch.nn.functional as F
from helpers import QUICK, build_small_model, sentences
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

from heedful.config.schema import validate
from heedful.data.text.tokenizer import Tokenizer
from heedful.tasks.translation.config import NoiseConfig
from heedful.tasks.translation.data.batches import Batch
from heedful.tasks.translation.metadata import TranslatorMetadata
from heedful.tasks.translation.module import TranslationModule
from heedful.tasks.translation.noise import compute_noise_rate
from heedful.tasks.translation.predictor import TranslationPredictor
from heedful.transformer.translator import END, MASK, PAD, START


def build_module(network, **options):
    config = validate({"model": {"kind": "translator", **options}, "data": {"kind": "reverse"}})
    model = TranslationPredictor(
        network,
        Tokenizer.from_pieces("ab"),
        TranslatorMetadata(network=config.model.get_network_options()),
    )
    return TranslationModule(config, model, [("a", "b")])


def build_targets(*lengths):
    tokens = sentences(*lengths)
    tokens[range(len(lengths)), torch.tensor(lengths) - 1] = END
    return tokens


@pytest.mark.parametrize("source", ["random", "predicted"])
def test_noise_at_rate_zero_is_teacher_forcing(source):
    network, inputs, target = build_small_model(), build_targets(4, 7), build_targets(6, 3)
    module = build_module(network, label_smoothing=0.2, noise={"rate": 0, "source": source})
    shifted = F.pad(target[:, :-1], (1, 0), value=START)
    logits = network(inputs, shifted)[target != PAD]
    expected = F.cross_entropy(logits, target[target != PAD], reduction="sum", label_smoothing=0.2)
    assert_close(module.compute_loss(Batch.from_padded(inputs, target)), expected)


def test_noise_replaces_its_share_of_inputs_and_no_labels():
    batch = Batch.from_padded(build_targets(*[20] * 200), build_targets(*[20] * 200))
    clean = batch.labels.clone()
    inputs = build_module(build_small_model(), noise={"rate": 0.3})._add_input_noise(batch, [])
    words = batch.inputs > END
    assert (inputs != batch.inputs)[words].float().mean().item() == pytest.approx(
        0.3 * 24 / 25, abs=0.02
    )
    assert torch.equal(inputs[~words], batch.inputs[~words])
    assert inputs[words].min() > END
    assert torch.equal(batch.labels, clean)


def test_predicted_noise_is_the_prediction_for_the_previous_position():
    network, source, target = build_small_model(), build_targets(4, 6), build_targets(5, 3)
    batch = Batch.from_padded(source, target)
    key_values = network.decoder.project_key_value(
        network.encode(batch.source, batch.source_layout), batch.source_layout
    )
    inputs = build_module(network, noise={"rate": 1, "source": "predicted"})._add_input_noise(
        batch, key_values
    )
    predictions = (
        network(source, batch.layout.pad(batch.inputs))[..., END + 1 :].argmax(-1) + END + 1
    )
    assert inputs.tolist() == [
        START,
        *predictions[0, :4].tolist(),
        START,
        *predictions[1, :2].tolist(),
    ]


@pytest.mark.parametrize(
    ("schedule", "quarter"),
    [("linear", 0.25), ("exponential", 0.7183), ("inverse_sigmoid", 0.0452)],
)
def test_noise_schedules_rise_from_zero_to_the_rate(schedule, quarter):
    rates = [compute_noise_rate(NoiseConfig(rate=0.4, schedule=schedule), t / 4) for t in range(5)]
    assert rates == sorted(rates)
    assert [rates[0], rates[1], rates[4]] == pytest.approx([0, 0.4 * quarter, 0.4], abs=1e-4)


def test_glancing_scores_only_masked_positions():
    network, batch = (
        build_small_model(decoder="parallel"),
        Batch.from_padded(build_targets(*[9] * 99), build_targets(*[9] * 99)),
    )
    key_values = network.decoder.project_key_value(
        network.encode(batch.source, batch.source_layout), batch.source_layout
    )
    inputs, labels = build_module(network, decoder="parallel")._sample_glancing_inputs(
        batch, key_values
    )
    assert torch.equal(labels != PAD, inputs == MASK)
    assert torch.equal(torch.where(inputs == MASK, labels, inputs), batch.labels)
    assert 0.4 < (inputs == MASK).sum() / (batch.labels > END).sum() < 0.7


@pytest.mark.parametrize("seed", range(5))
def test_a_swapped_batch_is_the_batch_of_the_swapped_pairs(seed):
    torch.manual_seed(seed)
    source, target = (build_targets(*torch.randint(1, 12, (9,)).tolist()) for _ in range(2))
    actual, expected = (
        Batch.from_padded(source, target).swap_sides(),
        Batch.from_padded(target, source),
    )
    for name in ("source", "inputs", "labels"):
        assert torch.equal(getattr(actual, name), getattr(expected, name))
    assert torch.equal(actual.layout.present, expected.layout.present)
    assert torch.equal(actual.source_layout.present, expected.source_layout.present)


def test_only_a_swapped_batch_scores_the_tokens_of_sources():
    network, source, target = (
        build_small_model(output_size=12, bias=True),
        build_targets(9, 7),
        build_targets(6, 3),
    )
    target = target.clamp(max=11)
    module, batch = build_module(network, label_smoothing=0.2), Batch.from_padded(source, target)
    full = build_small_model(bias=True)
    full.load_state_dict(network.state_dict())

    def expected(source, target, size):
        logits = full(source, F.pad(target[:, :-1], (1, 0), value=START))[target != PAD, :size]
        return F.cross_entropy(logits, target[target != PAD], reduction="sum", label_smoothing=0.2)

    with network.output.use_full_vocabulary():
        assert_close(module.compute_loss(batch.swap_sides()), expected(target, source, 30))
    assert_close(module.compute_loss(batch), expected(source, target, 12))


def test_bidirectional_training_swaps_odd_steps(train, monkeypatch):
    steps, swapped, step = [], Batch.swap_sides, TranslationModule.training_step
    monkeypatch.setattr(TranslationModule, "training_step", lambda *a: steps.append("") or step(*a))
    monkeypatch.setattr(Batch, "swap_sides", lambda batch: steps.append("back") or swapped(batch))
    train(*QUICK, "trainer.max_steps=9", "model.both_directions=0.5")
    assert steps == ["", "", "back", "", "", "back", "", "", "", "", ""]


def test_token_dropout_masks_its_share_of_both_inputs_in_training_only():
    network, batch = (
        build_small_model(),
        Batch.from_padded(build_targets(*[20] * 200), build_targets(*[20] * 200)),
    )
    module, read = build_module(network, token_dropout=0.3), []
    network.embedding.register_forward_pre_hook(lambda _, inputs: read.extend(inputs))
    module.compute_loss(batch)
    module.update_metrics(batch)
    for clean, trained, validated in zip(
        (batch.source, batch.inputs), read[:2], read[2:], strict=True
    ):
        dropped = trained == MASK
        assert dropped[clean > END].float().mean().item() == pytest.approx(0.3, abs=0.03)
        assert not dropped[clean <= END].any()
        assert torch.equal(trained[~dropped], clean[~dropped])
        assert torch.equal(validated, clean)


def test_noise_is_logged_and_validation_sees_none(train):
    frozen = [*QUICK, "optimizer.lr=0", "trainer.max_steps=3", "trainer.log_every_n_steps=1"]
    clean, noisy = (
        train(*frozen),
        train(*frozen, "model.noise.rate=0.8", "model.noise.schedule=linear"),
    )
    assert noisy.metrics["val/loss"] == clean.metrics["val/loss"]
    assert noisy.metrics["train/loss"] != clean.metrics["train/loss"]
    events = EventAccumulator(str(noisy / "tensorboard")).Reload()
    assert [e.value for e in events.Scalars("train/noise_rate")] == pytest.approx([0, 0.4, 0.8])
    assert b"reference" in events.Tensors("samples/text_summary")[0].tensor_proto.string_val[0]
