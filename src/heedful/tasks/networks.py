"""From a network's configured or saved options to its arguments, checks and memory estimates.

`network` is always the dict of a network's keyword arguments, with classes as import paths.
"""

from collections.abc import Callable
from typing import Any

lazy import torch
lazy from torch import nn

from heedful.config.architecture import build_transformer_config
from heedful.errors import UserError
from heedful.imports import import_object
from heedful.transformer.config import CLASS_FIELDS, TransformerConfig
lazy from heedful.transformer.checks import check_custom_modules
lazy from heedful.transformer.kernels.attention import MAX_SHORT_LENGTH


def resolve_network_options(network: dict[str, Any]) -> dict[str, Any]:
    """Validate `network`, and return it with each import path replaced by its class."""
    try:
        build_transformer_config(network)
    except ValueError as error:
        raise UserError(f"{error}.") from None
    options = dict(network)
    for key in CLASS_FIELDS:
        if path := network.get(key):
            options[key] = import_object(path, f"model.{key}")
            if not (isinstance(options[key], type) and issubclass(options[key], nn.Module)):
                raise UserError(f"model.{key}={path} is not a subclass of torch.nn.Module.")
    return options


def check_network(network: dict[str, Any]) -> None:
    """Raise `UserError` if `network` is invalid, or if its custom classes fail on a small batch."""
    config = TransformerConfig.from_options(resolve_network_options(network))
    overrides = [f"model.{key}={network[key]}" for key in CLASS_FIELDS if network.get(key)]
    if not overrides:
        return
    try:
        check_custom_modules(config, network.get("decoder"))
    except Exception as error:  # a user's code can raise anything
        raise UserError(
            f"{' with '.join(overrides)} failed on a test batch. {type(error).__name__}: "
            f"{str(error).rstrip('.')}. See docs/model.md for the interface."
        ) from error


def count_parameters(
    network_class: Callable[..., nn.Module], network: dict[str, Any], **arguments: Any
) -> int:
    """Count the parameters of `network_class(**network, **arguments)` without allocating them."""
    options = resolve_network_options(network) | arguments
    with torch.random.fork_rng(devices=[]), torch.device("meta"):
        return sum(parameter.numel() for parameter in network_class(**options).parameters())


def estimate_activation_bytes(
    network: dict[str, Any], token_count: int, sequence_length: int, output_size: int = 0
) -> int:
    """Estimate the fp32 activations that one training forward pass keeps for the backward pass.

    Each stack processes `token_count` tokens, in sequences of `sequence_length`. `output_size` is
    a translator's target vocabulary size. Weights, gradients and optimizer state are excluded.
    A custom block, norm or feed-forward counts as the built-in one.
    """
    config = TransformerConfig.from_options(network)
    # All sizes are floats per token. A sublayer keeps its norm's input and output.
    residual_size = 2 * config.width
    # Queries, keys, values, and the output before and after merging the heads.
    attention_size = (5 + 2 * config.qk_norm) * config.heads * config.resolved_head_width
    is_fused = not (config.attention or config.attention_dropout)
    if not is_fused or config.positions in ("alibi", "relative"):
        attention_size += (3 if config.attention_dropout else 2) * config.heads * sequence_length
    elif sequence_length <= MAX_SHORT_LENGTH:
        attention_size += config.heads * sequence_length
    hidden_count = 4 if config.is_gated else 1 if config.activation == "relu" else 2
    feed_forward_size = (hidden_count + bool(config.activation_dropout)) * config.feedforward

    encoder_layers, decoder_layers = network["encoder_layers"], network.get("decoder_layers", 0)
    token_size = (encoder_layers + 2 * decoder_layers) * (residual_size + attention_size)
    token_size += (encoder_layers + decoder_layers) * (residual_size + feed_forward_size)
    token_size += (2 if decoder_layers else 1) * residual_size  # the final norms
    logit_count = min(token_count, 1024) * output_size  # the loss processes blocks of rows
    return 4 * (token_count * token_size + logit_count)
