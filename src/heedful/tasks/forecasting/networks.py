"""Build a forecaster's network from the options that `model.json` stores."""

from typing import Any

from torch import nn

from heedful.tasks.forecasting.chronos import Chronos2
from heedful.tasks.forecasting.pretrained import ChronosForecaster
from heedful.tasks.networks import resolve_network_options
from heedful.transformer.forecaster import Forecaster, ForecasterEnsemble
from heedful.transformer.masked_forecaster import MaskedForecaster


def build_network(**options: Any) -> nn.Module:
    """Return a new network. `options["chronos"]`, if present, holds the options of `Chronos2`."""
    if chronos_options := options.get("chronos"):
        return ChronosForecaster(Chronos2(**chronos_options), options["window"])
    options = resolve_network_options(options)
    member_count = options.pop("ensemble", 1)
    network_class: type[nn.Module] = Forecaster
    if options["tokens"] == "masked":
        network_class = MaskedForecaster
        del options["tokens"], options["normalize"]
    members = [network_class(**options) for _ in range(member_count)]
    return ForecasterEnsemble(members) if member_count > 1 else members[0]
