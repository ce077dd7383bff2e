"""Size estimates, and the config keys that derive from `TransformerConfig`."""

from dataclasses import fields

import pytest
import torch
from helpers import sentences

from heedful import Forecaster, Translator
from heedful.errors import UserError
from heedful.tasks.forecasting.config import ForecasterConfig
from heedful.tasks.networks import count_parameters, estimate_activation_bytes
from heedful.tasks.translation.config import TranslatorConfig
from heedful.tasks.translation.finetuning import inherit_architecture
from heedful.transformer.config import TransformerConfig

SIZES = {"width": 32, "feedforward": 64, "encoder_layers": 2, "dropout": 0}


@pytest.mark.parametrize(
    ("network_class", "arguments"),
    [(Translator, {"vocabulary_size": 50}), (Forecaster, {"window": 12, "horizon": 3})],
)
def test_the_parameter_count_equals_that_of_the_built_network(network_class, arguments):
    network = SIZES | {"activation": "swiglu", "kv_heads": 2, "positions": "relative"}
    expected = sum(p.numel() for p in network_class(**network, **arguments).parameters())
    assert count_parameters(network_class, network, **arguments) == expected


def test_counting_parameters_allocates_none():
    network = {"width": 65536, "encoder_layers": 1, "decoder_layers": 1}
    assert count_parameters(Translator, network, vocabulary_size=10**8) > 65536 * 10**8


@pytest.mark.parametrize("length", [16, 128])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"activation": "swiglu", "qk_norm": True, "norm_type": "rms"},
        {"positions": "relative"},
        {"attention_dropout": 0.1},
    ],
    ids=str,
)
def test_the_activation_estimate_is_close_to_the_saved_tensors(options, length):
    network = SIZES | {"decoder_layers": 1} | options
    model, tokens, sizes = Translator(30, **network), sentences(*[length] * 4), {}

    def record_size(tensor):
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
        model(tokens, tokens)
    for parameter in model.parameters():
        sizes.pop(parameter.data_ptr(), None)
    ratio = estimate_activation_bytes(network, tokens.numel(), length) / sum(sizes.values())
    assert 0.7 < ratio < 1.5


@pytest.mark.parametrize("schema", [TranslatorConfig, ForecasterConfig])
def test_each_field_is_a_config_key_with_the_same_default(schema):
    network = schema().get_network_options()
    assert {option.name for option in fields(TransformerConfig)} <= set(network)
    assert TransformerConfig.from_options(network) == TransformerConfig()


def test_fine_tuning_inherits_the_architecture_and_defaults_for_keys_that_the_base_lacks():
    base_network = TranslatorConfig(norm_type="rms", layers=1, **SIZES).get_network_options()
    del base_network["qk_norm"]
    config = TranslatorConfig(dropout=0.3)
    inherit_architecture(config, base_network)
    assert (config.norm_type, config.width, config.qk_norm) == ("rms", 32, False)
    assert config.dropout == 0.3
    with pytest.raises(UserError, match="qk_norm is True here, but False"):
        inherit_architecture(TranslatorConfig(qk_norm=True), base_network)
