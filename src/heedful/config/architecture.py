"""Builds a `TransformerConfig` from `model.*` values. It is free of pydantic, for predictors."""

import re
from collections.abc import Mapping
from typing import Any

from heedful.transformer.config import TransformerConfig


def build_transformer_config(options: Mapping[str, Any]) -> TransformerConfig:
    """Call `TransformerConfig.from_options`. A `ValueError` names the options as `model.*` keys."""
    try:
        return TransformerConfig.from_options(options)
    except ValueError as error:
        raise ValueError(re.sub(r"\b(\w+=)", r"model.\1", str(error))) from None
