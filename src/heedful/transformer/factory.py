"""Construction of a user's module from the arguments that its constructor names."""

import inspect
from typing import Any

from torch import nn

from heedful.transformer.config import ModuleClass


def build_module(module_class: ModuleClass, *arguments: Any, **available: Any) -> nn.Module:
    """Call `module_class` with `arguments`, and with the `available` keywords that it names."""
    signature = inspect.signature(module_class)
    keywords = {name: value for name, value in available.items() if name in signature.parameters}
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        raise TypeError(
            f"cannot construct {module_class!r}: {error}. It receives {len(arguments)} positional "
            f"arguments, and any of these that it names: {', '.join(available)}"
        ) from None
    return module_class(*arguments, **keywords)
