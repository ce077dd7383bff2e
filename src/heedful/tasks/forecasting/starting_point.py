"""`model.start_from` and `model.blend_with`: the earlier models that a run builds on."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from heedful.config.model import ModelConfig
from heedful.errors import UserError
from heedful.imports import find_import_paths
from heedful.storage.hub import fetch_pretrained, is_pretrained
from heedful.tasks.forecasting.config import ForecasterConfig
from heedful.tasks.forecasting.data.config import SeriesConfig, TableConfig
from heedful.tasks.loading import load
from heedful.transformer.config import CLASS_FIELDS, TRAINING_FIELDS
lazy from heedful.data.tables.covariates import COVARIATE_OPTIONS
lazy from heedful.tasks.forecasting.chronos import Chronos2, load_chronos
lazy from heedful.tasks.forecasting.model import BlendedModel
lazy from heedful.tasks.forecasting.pretrained import ChronosForecaster

CHRONOS_WINDOW, CHRONOS_BATCH_SIZE = 512, 8  # the defaults for fine-tuning
# The keys of the network that fine-tuning may change.
ADJUSTABLE_KEYS = {*TRAINING_FIELDS, "head_dropout"}


def check_overrides(config: ModelConfig, overridden_keys: Collection[str]) -> None:
    """Refuse a key of the architecture together with `model.start_from`."""
    if isinstance(config, ForecasterConfig) and config.start_from:
        for key in sorted(
            {*config.get_network_options(), "layers"} - {*ADJUSTABLE_KEYS, *CLASS_FIELDS}
        ):
            if f"model.{key}" in overridden_keys:
                raise UserError(f"model.{key} comes from model.start_from, and cannot change.")


def fetch_chronos(name: str, key: str) -> tuple[str, Path]:
    """Return the name of a Chronos-2 model with its revision, and its directory."""
    if not is_pretrained(name) or (pretrained := fetch_pretrained(name)).task != "forecaster":
        raise UserError(f"{key}={name} is not a pretrained forecaster like hf:amazon/chronos-2.")
    return pretrained.name, pretrained.directory


@dataclass
class StartingPoint:
    """The model that `model.start_from` names: a published Chronos-2, or one of our runs."""

    name: str  # with the revision, for a hub model
    chronos: Chronos2 | None  # the network, if it has that architecture
    model: BlendedModel | None  # for one of our runs

    @classmethod
    def load(cls, config: ForecasterConfig) -> StartingPoint:
        """Load `config.start_from`. It may import only the classes that `config` names too."""
        assert config.start_from
        if is_pretrained(config.start_from):
            name, directory = fetch_chronos(config.start_from, "model.start_from")
            return cls(name, load_chronos(directory, config.dropout or 0.0), None)
        trust = find_import_paths(config.model_dump())
        model = load(config.start_from, trust, "forecaster").model
        is_chronos = isinstance(model.network, ChronosForecaster)
        return cls(config.start_from, model.network.chronos if is_chronos else None, model)

    def inherit_architecture(self, config: ForecasterConfig) -> ForecasterConfig:
        """Return `config` with the pinned name and, for our own networks, their options."""
        update: dict[str, object] = {"start_from": self.name}
        if self.model and not self.chronos:
            options = {"ensemble": 1} | self.model.metadata.network
            defaults = ForecasterConfig().get_network_options()
            for key in config.get_network_options().keys() - {"quantiles"}:
                if key not in ADJUSTABLE_KEYS or getattr(config, key) is None:
                    update[key] = options.get(key, defaults[key])
            if (options["quantiles"] > 1) != (config.loss == "quantile"):
                update["loss"] = "quantile" if options["quantiles"] > 1 else "mse"
        return config.model_copy(update=update)

    def inherit_data_keys(self, data: SeriesConfig) -> SeriesConfig:
        """Return a copy of `data` with the keys that the model requires, or its defaults."""
        data, source = data.model_copy(), f"model.start_from={self.name}"
        if self.chronos:
            max_window, max_horizon = self.chronos.max_context_length, self.chronos.max_horizon
            data.set_defaults(window=min(CHRONOS_WINDOW, max_window), batch_size=CHRONOS_BATCH_SIZE)
            for key, limit in (("window", max_window), ("horizon", max_horizon)):
                if (getattr(data, key) or 0) > limit:
                    raise UserError(f"{source} requires a data.{key} of at most {limit:,}.")
        elif self.model:
            for key in ("window", "horizon", "season"):
                if getattr(data, key) not in (None, value := getattr(self.model.spec, key)):
                    raise UserError(f"{source} requires data.{key}={value}.")
                setattr(data, key, value)
            if isinstance(data, TableConfig):
                keys = (*COVARIATE_OPTIONS, "holidays")
                data.set_defaults(**{key: getattr(self.model.metadata.table, key) for key in keys})
        return data
