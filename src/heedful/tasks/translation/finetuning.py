"""The architecture and the settings that fine-tuning inherits from `model.start_from`."""

from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

from heedful.config.model import ModelConfig
from heedful.errors import UserError
from heedful.storage.hub import is_pretrained
from heedful.storage.models import find_model, read_metadata
from heedful.storage.runs import CONFIG, read_config_values
from heedful.tasks.loading import load_translator
from heedful.tasks.translation.config import TranslatorConfig
from heedful.transformer.config import TRAINING_FIELDS, TransformerConfig
lazy from heedful.tasks.translation.metadata import TranslatorMetadata

_TRANSLATOR_KEYS = ("encoder_layers", "decoder_layers", "decoder", "tie_embeddings", "max_length")
# The keys that follow the earlier run if they are null.
INHERITED_SETTINGS = (*TRAINING_FIELDS, "token_dropout", "label_smoothing", "consistency")


def _get_inherited_values(base_network: dict[str, Any]) -> dict[str, Any]:
    """Return the base model's value of each inherited key. Keys that it lacks take defaults."""
    values = asdict(TransformerConfig.from_options(base_network))
    values |= {key: base_network[key] for key in _TRANSLATOR_KEYS}
    return {key: value for key, value in values.items() if key not in TRAINING_FIELDS}


def _check_value(config: TranslatorConfig, key: str, base_value: Any) -> None:
    if (value := getattr(config, key)) not in (None, base_value):
        raise UserError(
            f"model.{key} is {value} here, but {'null' if base_value is None else base_value} in "
            f"model.start_from. Use model=auto and omit model.{key} to inherit it."
        )


def check_overrides(config: ModelConfig, overridden_keys: Collection[str]) -> None:
    """Refuse an override that contradicts the base model, even one that sets a key's default."""
    keys = {key.removeprefix("model.") for key in overridden_keys if key.startswith("model.")}
    keys &= {*asdict(TransformerConfig()), *_TRANSLATOR_KEYS}
    if not (keys and isinstance(config, TranslatorConfig) and config.start_from):
        return
    if is_pretrained(config.start_from):
        network = load_translator(config.start_from).metadata.network
    else:
        metadata = read_metadata(find_model(config.start_from), trust=True)  # nothing is imported
        if metadata["task"] != "translator":
            return
        network = metadata["network"]
    for key, base_value in _get_inherited_values(network).items():
        if key in keys:
            _check_value(config, key, base_value)


def inherit_architecture(config: TranslatorConfig, base_network: dict[str, Any]) -> None:
    """Copy the base model's architecture to `config`. A different non-default value is refused."""
    for key, base_value in _get_inherited_values(base_network).items():
        if getattr(config, key) != TranslatorConfig.model_fields[key].default:
            _check_value(config, key, base_value)
        setattr(config, key, base_value)


def find_run_directory(name: str) -> Path | None:
    """Return the run that holds the model `name`; None for a published model or a copy."""
    if is_pretrained(name):
        return None
    directory = find_model(name)
    is_in_run = directory.name == "model" and (directory.parent / CONFIG).is_file()
    return directory.parent if is_in_run else None


def inherit_settings(config: TranslatorConfig, base: TranslatorMetadata) -> None:
    """Give the null training and decoding keys of `config` the values of `model.start_from`."""
    values = {key: base.network.get(key) for key in TRAINING_FIELDS}
    if is_pretrained(str(config.start_from)):
        values["label_smoothing"] = 0.0
    elif run := find_run_directory(str(config.start_from)):
        values = read_config_values(run / CONFIG)["model"]
    config.set_defaults(**{key: values.get(key) for key in INHERITED_SETTINGS})
    config.set_defaults(length_penalty=base.length_penalty, prefix=base.prefix)
