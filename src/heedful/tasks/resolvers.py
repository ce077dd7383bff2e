"""The OmegaConf resolver with which a recipe's values depend on `model.start_from`."""

from contextlib import suppress
from typing import Any

from omegaconf import DictConfig, OmegaConf

from heedful.errors import UserError
from heedful.storage.hub import is_pretrained
from heedful.storage.models import find_model, read_metadata


def register_resolvers() -> None:
    """Define `${heedful.if_pretrained:A,B}`: A when a published model is fine-tuned, else B."""
    OmegaConf.register_new_resolver("heedful.if_pretrained", _select_if_pretrained, replace=True)


def _select_if_pretrained(pretrained_value: Any, other_value: Any, *, _root_: DictConfig) -> Any:
    if start_from := OmegaConf.select(_root_, "model.start_from"):
        name = str(start_from)
        with suppress(UserError):  # loading the model reports it
            if is_pretrained(name) or read_metadata(find_model(name), True).get("pretrained_model"):
                return pretrained_value
    return other_value
