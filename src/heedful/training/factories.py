"""Builds the objects that a config names by `_target_`."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from lightning.fabric.utilities.exceptions import MisconfigurationException

from heedful.config.base import TargetConfig
from heedful.errors import UserError
from heedful.imports import import_object, search_working_directory

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


@contextmanager
def wrap_construction_errors(description: str) -> Iterator[None]:
    """Report a constructor's refusal of its arguments as a mistake in the config."""
    try:
        yield
    except (InstantiationException, MisconfigurationException, TypeError, ValueError) as error:
        is_wrapper = isinstance(error, InstantiationException) and error.__cause__
        cause = " ".join(str(error.__cause__ if is_wrapper else error).split())
        raise UserError(f"Cannot build {description}: {cause}") from error


def get_parameters(target: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Return the named parameters of a class or function."""
    parameters = inspect.signature(target).parameters
    return {name: x for name, x in parameters.items() if x.kind not in _VARIADIC}


def get_factory(values: Mapping[str, Any], key: str) -> Callable[..., Any]:
    """Return the `_target_` of `values`, the config node at `key`, with its arguments bound."""
    target = import_object(values["_target_"], f"{key}._target_")
    with wrap_construction_errors(f"{key}._target_={values['_target_']}"):
        parameters = inspect.signature(target).parameters
        if not any(x.kind == x.VAR_KEYWORD for x in parameters.values()):
            for name in values.keys() - parameters.keys() - {"_target_", "_partial_", "_args_"}:
                matches = get_close_matches(name, parameters, 1)
                advice = f"Did you mean {key}.{matches[0]}?" if matches else f"Remove {key}.{name}."
                raise UserError(f"{values['_target_']} has no argument {name}. {advice}")
        with search_working_directory():  # for a nested `_target_`
            return instantiate({**values, "_target_": target}, _partial_=True, _convert_="all")


def build_object(
    values: Mapping[str, Any],
    key: str,
    *arguments: Any,
    base_class: type = object,
    optional_arguments: Mapping[str, Any] | None = None,
) -> Any:
    """Call the `_target_` of `values`, and check that the result is a `base_class`.

    Each of `optional_arguments` is passed if the target names it and `values` does not set it.
    """
    factory, description = get_factory(values, key), f"{key}._target_={values['_target_']}"
    names = get_parameters(factory).keys() - values.keys()
    keywords = {k: v for k, v in (optional_arguments or {}).items() if k in names}
    with wrap_construction_errors(description):
        result = factory(*arguments, **keywords)
    if not isinstance(result, base_class):
        raise UserError(f"{description} must give a {base_class.__name__}.")
    return result


def get_target_values(config: TargetConfig, *keys: str) -> dict[str, Any]:
    """Return the `_target_` of a group, its arguments, and those of `keys` that are not null."""
    values = config.model_dump(include=set(keys), exclude_none=True)
    return {"_target_": config.target_path, **values, **config.arguments}


def build_subclass[T](base_class: type[T], config: TargetConfig, key: str, *arguments: Any) -> T:
    """Build `base_class(*arguments)`, or the subclass of it that `config` names."""
    if not config.target_path:
        return base_class(*arguments)
    target = import_object(config.target_path, f"{key}._target_")
    if not (isinstance(target, type) and issubclass(target, base_class)):
        raise UserError(
            f"{key}._target_={config.target_path} must be a subclass of heedful."
            f"{base_class.__name__} here. For other data, name your own module._target_ too."
        )
    return build_object(get_target_values(config), key, *arguments)
