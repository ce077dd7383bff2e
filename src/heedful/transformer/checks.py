"""A test of a user's attention, norm, feed-forward and block classes on a small random batch."""

from dataclasses import fields
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from heedful.transformer.cache import KVCache
from heedful.transformer.config import CLASS_FIELDS, TransformerConfig
from heedful.transformer.packing import Layout
from heedful.transformer.translator import END, PAD, Translator

_VOCABULARY_SIZE = 32


def _check_output_shape(name: str, _: nn.Module, inputs: tuple[Tensor, ...], output: Any) -> None:
    actual = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
    if inputs and actual != list(inputs[0].shape):
        raise TypeError(
            f"{name}.forward must return a tensor with the shape of its first argument, "
            f"{list(inputs[0].shape)}, but returned {actual}"
        )


@torch.no_grad()
def _check_cached_decoding(model: Translator, source: Tensor, target: Tensor) -> None:
    expected = model.eval()(source, target)
    layout, batch = Layout.of(source != PAD), Layout.full(len(target), 1)
    key_values = model.decoder.project_key_value(model.encode(layout.pack(source), layout), layout)
    cache = KVCache(model.config, layout)
    steps = [model.decode(tokens, cache.advance(batch), key_values, cache) for tokens in target.T]
    difference = (model.output(torch.stack(steps, dim=1)) - expected).abs().max()
    if not difference <= 1e-3 * expected.abs().max():
        raise ValueError(
            f"the logits of cached decoding differ from a full pass by {difference:.2g}. In a "
            "stepwise decoder, tokens may interact only through SelfAttention, attention must "
            "apply its mask, and evaluation mode must be deterministic"
        )


def check_custom_modules(config: TransformerConfig, decoder: str | None) -> None:
    """Run a one-layer model forward and backward, and raise an exception if it fails.

    `decoder` is `stepwise`, `parallel`, or None for an encoder alone. For `stepwise`, cached
    decoding must equal a full pass. The global random state is restored.
    """
    options = {option.name: getattr(config, option.name) for option in fields(config)}
    custom_classes = [options[name] for name in CLASS_FIELDS]
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        model = Translator(
            _VOCABULARY_SIZE,
            encoder_layers=1,
            decoder_layers=1 if decoder else 0,
            decoder=decoder or "stepwise",
            max_length=8,
            **options,
        )
        for module in model.modules():
            if type(module) in custom_classes:
                module.register_forward_hook(partial(_check_output_shape, type(module).__name__))
        source, target = (torch.randint(END + 1, _VOCABULARY_SIZE, (3, n)) for n in (7, 5))
        if decoder:
            source[0, 4:] = PAD
            output = model(source, target)
        else:
            output = model.encode(source.flatten(), Layout.full(*source.shape))
        if not output.isfinite().all():
            raise ValueError("the output contains NaN or infinity")
        output.sum().backward()
        if decoder == "stepwise":
            _check_cached_decoding(model, source, target)
