"""The `model.*` keys that translators and forecasters share, derived from `TransformerConfig`."""

from dataclasses import fields
from typing import Annotated, Any, Self

from pydantic import Field, create_model, model_validator

from heedful.config.architecture import build_transformer_config
from heedful.config.base import BaseConfig
from heedful.imports import import_object
from heedful.transformer.config import CLASS_FIELDS, Activation, Positions, TransformerConfig

__all__ = [
    "MAX_PARAMETERS",
    "Activation",
    "Layers",
    "ModelConfig",
    "Positions",
]

MAX_PARAMETERS = 10**10
Layers = Annotated[int, Field(ge=1, le=256)]
# These keys default to null, and each task sets them from its data.
_DATA_DEPENDENT_KEYS = ("width", "feedforward", "dropout")


def _derive_fields() -> dict[str, Any]:
    """Return pydantic's `(annotation, field)` for each field of `TransformerConfig`."""
    definitions = {}
    for option in fields(TransformerConfig):
        annotation: Any = option.type
        default = option.default
        if option.name in CLASS_FIELDS:
            annotation = str | None
        elif option.name in _DATA_DEPENDENT_KEYS:
            annotation, default = annotation | None, None
        definitions[option.name] = annotation, Field(default, **option.metadata.get("bounds", {}))
    return definitions


_TransformerKeys: Any = create_model("_TransformerKeys", __base__=BaseConfig, **_derive_fields())


class ModelConfig(_TransformerKeys):
    """The fields of `TransformerConfig`, with classes as import paths, and the layer counts."""

    kind: str
    """The task of the model."""
    layers: Layers | None = None
    """Sets both `encoder_layers` and `decoder_layers`."""
    encoder_layers: Layers | None = None
    """The number of encoder blocks."""

    @property
    def transformer_config(self) -> TransformerConfig:
        """These keys as the argument of `TransformerStack`, with their classes imported."""
        paths = {key: path for key in CLASS_FIELDS if (path := getattr(self, key))}
        classes = {key: import_object(path, f"model.{key}") for key, path in paths.items()}
        return build_transformer_config(dict(self) | classes)

    @model_validator(mode="after")
    def check_architecture(self) -> Self:
        if self.layers:
            self.encoder_layers = self.layers
        # A null width is checked after the data has set it. Until then, any valid one will do.
        config = build_transformer_config(dict(self) | {"width": self.width or 2 * self.heads})
        decoder_layers = self.layers or getattr(self, "decoder_layers", 0) or 0
        attention_width = (config.heads + config.resolved_kv_heads) * config.resolved_head_width
        hidden_width = (2 + config.is_gated) * (self.feedforward or 0)
        block_size = config.width * (2 * attention_width + hidden_width)
        if ((self.encoder_layers or 1) + decoder_layers) * block_size > MAX_PARAMETERS:
            raise ValueError(
                f"the model exceeds the limit of {MAX_PARAMETERS:,} parameters. "
                "Lower model.width or model.layers"
            )
        return self
