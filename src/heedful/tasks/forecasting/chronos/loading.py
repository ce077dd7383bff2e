"""Loading of Chronos-2 from a directory in the Hugging Face layout. No code in it is run."""

from os import PathLike
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from heedful.errors import UserError
from heedful.files import read_json
from heedful.storage.models import wrap_read_errors
from heedful.transformer.chronos import Chronos2

ARCHITECTURE_NAME = "Chronos2Model"


def load_chronos(directory: str | PathLike[str], dropout: float | None = None) -> Chronos2:
    """Return the network in `directory`, in fp32, on the CPU and in evaluation mode.

    Args:
        directory: Holds `config.json` and `model.safetensors`. For `hf:OWNER/NAME`, pass
            `heedful.storage.hub.fetch_pretrained(name).directory`.
        dropout: The dropout rate for fine-tuning. By default, the rate in `config.json`.

    Raises:
        UserError: A file is missing or damaged, or the architecture is not Chronos-2.
    """
    directory = Path(directory).expanduser()
    config_path = _find_file(directory, "config.json")
    with wrap_read_errors(config_path):
        config = read_json(config_path)
        _check_architecture(config, directory)
        with torch.device("meta"):
            network = Chronos2(**_convert_config(config, dropout))
    weights_path = _find_file(directory, "model.safetensors")
    with wrap_read_errors(weights_path):
        weights = _convert_weights(load_file(weights_path), len(network.blocks))
        network.load_state_dict({name: x.float() for name, x in weights.items()}, assign=True)
    return network.eval()


def _find_file(directory: Path, name: str) -> Path:
    if not (directory / name).is_file():
        raise UserError(
            f"{directory} has no {name}. Chronos-2 requires config.json and model.safetensors."
        )
    return directory / name


def _check_architecture(config: dict[str, Any], directory: Path) -> None:
    name = (config.get("architectures") or [config.get("model_type")])[0]
    if name != ARCHITECTURE_NAME:
        raise UserError(
            f"{directory} has the architecture {name}, but forecasting requires "
            f"{ARCHITECTURE_NAME}, as in hf:amazon/chronos-2."
        )
    settings = config | config["chronos_config"]
    required_settings = {
        "feed_forward_proj": "relu",
        "use_reg_token": True,
        "use_arcsinh": True,
        "input_patch_stride": settings["input_patch_size"],
        "output_patch_size": settings["input_patch_size"],
    }
    for key, required in required_settings.items():
        if settings.get(key) != required:
            raise UserError(
                f"{directory / 'config.json'} has {key}={settings.get(key)}, "
                f"but only {key}={required} is supported."
            )


def _convert_config(config: dict[str, Any], dropout: float | None) -> dict[str, Any]:
    """Return the keyword arguments of `Chronos2` for a published `config.json`."""
    forecasting = config["chronos_config"]
    dropout = config["dropout_rate"] if dropout is None else dropout
    return {
        "layers": config["num_layers"],
        "patch_length": forecasting["input_patch_size"],
        "quantile_levels": forecasting["quantiles"],
        "max_context_length": forecasting["context_length"],
        "max_horizon": forecasting.get("max_output_patches", 1) * forecasting["input_patch_size"],
        "time_scale": forecasting.get("time_encoding_scale", forecasting["context_length"]),
        "width": config["d_model"],
        "heads": config["num_heads"],
        "head_width": config["d_kv"],
        "feedforward": config["d_ff"],
        "rotary_base": config["rope_theta"],
        "norm_eps": config["layer_norm_epsilon"],
        "dropout": dropout,
        "attention_dropout": dropout,
        "activation_dropout": dropout,
    }


def _convert_weights(published: dict[str, Tensor], layer_count: int) -> dict[str, Tensor]:
    """Move the tensors of a published `model.safetensors` into a state dict of `Chronos2`."""
    weights = {"register_token": published.pop("shared.weight")[1].clone()}  # row 0 is unused

    def convert_module(name: str, *published_names: str) -> None:
        # `cat` also copies the tensors out of the memory-mapped file.
        for kind in ("weight", "bias"):
            if f"{published_names[0]}.{kind}" in published:
                parts = [published.pop(f"{x}.{kind}") for x in published_names]
                weights[f"{name}.{kind}"] = torch.cat(parts)

    convert_module("norm", "encoder.final_layer_norm")
    for name, source in ("embedding", "input_patch_embedding"), ("head", "output_patch_embedding"):
        convert_module(f"{name}.up_projection", f"{source}.hidden_layer")
        convert_module(f"{name}.down_projection", f"{source}.output_layer")
        convert_module(f"{name}.skip_projection", f"{source}.residual_layer")
    for layer_index in range(layer_count):
        for index, sublayer in enumerate(["time_attention", "variate_attention", "feed_forward"]):
            name = f"blocks.{layer_index}.{sublayer}"
            source = f"encoder.block.{layer_index}.layer.{index}"
            convert_module(f"{name}_residual.norm", f"{source}.layer_norm")
            if sublayer == "feed_forward":
                convert_module(f"{name}.up_projection", f"{source}.mlp.wi")
                convert_module(f"{name}.down_projection", f"{source}.mlp.wo")
            else:
                *query_key_value, output = (f"{source}.self_attention.{x}" for x in "qkvo")
                convert_module(f"{name}.query_key_value", *query_key_value)
                convert_module(f"{name}.output", output)
    return weights | published  # `load_state_dict` rejects any tensor that is left over
