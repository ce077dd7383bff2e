"""Hydra: from conf/ and the user's overrides to a checked config."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from string import Template
from typing import Any, cast

from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException
from yaml import YAMLError

from heedful.config.overrides import (
    clear_conflicting_keys,
    get_override_key,
    parse_override,
    quote_override,
)
from heedful.config.schema import (
    GROUPS,
    KINDS,
    Config,
    build_unknown_key_error,
    get_defaults,
    validate,
)
from heedful.errors import UserError
from heedful.registry import TASKS

# The keys that a `_target_` on the command line resets, because the recipe chose them for another
# optimizer or scheduler.
_RESET_BY_TARGET = {
    "optimizer": ("betas", "eps", "weight_decay", "momentum"),
    "scheduler": ("warmup", "factor", "patience"),
}


def _allow_new_keys(values: dict[str, Any]) -> DictConfig:
    """Return a node that takes a `_target_`'s arguments without `+`. `validate` checks them."""
    return OmegaConf.create(values, flags={"struct": False})


def _register_schema() -> None:
    """Give Hydra every key with its default, so that none needs a `+` and no file repeats them."""
    store = ConfigStore.instance()
    defaults: dict[str, Any] = get_defaults(Config) | {"data": {}}
    for group in ("module", "data", "optimizer", "scheduler", "trainer", "callbacks", "logger"):
        defaults[group] = _allow_new_keys(defaults[group])
    store.store("keys", defaults)
    for group, kinds in KINDS.items():
        for kind, schema in kinds.items():
            name = f"custom_{group}" if kind == "custom" else kind
            store.store(f"{name}_keys", get_defaults(schema) | {"kind": kind})


class Composer:
    """Composes configs from `conf/`, the user's config directory and overrides."""

    def __init__(self, hydra: Hydra, config_name: str) -> None:
        self.hydra, self.config_name = hydra, config_name

    def compose(self, overrides: Sequence[str], sweep: bool = False) -> DictConfig:
        mode = RunMode.MULTIRUN if sweep else RunMode.RUN
        try:
            return self.hydra.compose_config(self.config_name, list(overrides), mode)
        except MissingConfigException as error:
            group, _, name = str(error.missing_cfg_file).rpartition("/")
            if not (options := self.hydra.config_loader.get_group_options(group)) or not group:
                raise UserError(f"There is no config {error.missing_cfg_file}.") from None
            raise UserError(
                f"There is no {group}={name}. Choose from: {', '.join(options)}."
            ) from None
        except HydraException as error:
            if not isinstance(error.__cause__, ConfigAttributeError | ConfigKeyError):
                raise
            prefix = f"{error.__cause__.full_key}."  # it stops at the first unknown part
            keys = [key for key in map(get_override_key, overrides) if f"{key}.".startswith(prefix)]
            if not keys:
                raise
            groups = [x for x in overrides if get_override_key(x) in set(GROUPS) - {keys[0]}]
            values = cast(dict[str, Any], OmegaConf.to_container(self.compose(groups, sweep)))
            raise build_unknown_key_error(keys[0], values) from None

    def help(self, overrides: Sequence[str]) -> str:
        """Return the help text. Hydra's own is a second slower: it copies its store per group."""
        composed, options = self.compose(overrides), self.hydra.config_loader.get_group_options
        groups = "".join(f"{group}: {', '.join(options(group))}\n" for group in GROUPS)
        groups += f"experiment=study/...: {', '.join(options('experiment/study'))}\n"
        keys = OmegaConf.to_yaml(_remove_hydra_node(composed))
        template = Template(composed.hydra.help.template)
        return template.safe_substitute(APP_CONFIG_GROUPS=groups, CONFIG=keys)

    def apply_overrides(self, values: dict[str, Any], overrides: Sequence[str]) -> Config:
        """Return a saved config with `overrides`. The saved text is never interpolated."""
        overrides = [
            x for x in map(quote_override, overrides) if not get_override_key(x).startswith("hydra")
        ]
        for override in sorted(overrides, key=lambda x: get_override_key(x) not in GROUPS):
            key = get_override_key(override)
            if key == "experiment":
                raise UserError("A saved run keeps its experiment. For another, use heedful train.")
            if key in GROUPS:
                group = _resolve_values(OmegaConf.masked_copy(self.compose([override]), key))[key]
                if key == "trainer":  # its files choose the hardware; the length is the recipe's
                    group = values[key] | {k: group[k] for k in ("accelerator", "devices")}
                values[key] = group
                continue
            *path, name = key.split(".")
            node = values
            for part in path:
                if not isinstance(node.get(part), dict):
                    node[part] = {}  # `validate` refuses it if the schema has no such group
                node = node[part]
            node[name] = _resolve_values(
                OmegaConf.create({"value": parse_override(override).value()})
            )["value"]
        return _validate_with_overrides(values, overrides)


def _remove_hydra_node(composed: DictConfig) -> DictConfig:
    return OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])


def _resolve_values(composed: DictConfig) -> dict[str, Any]:
    job = _remove_hydra_node(composed)
    return cast(dict[str, Any], OmegaConf.to_container(job, resolve=True, throw_on_missing=True))


def _validate_with_overrides(values: dict[str, Any], overrides: Sequence[str]) -> Config:
    clear_conflicting_keys(values, overrides)
    overridden_keys, defaults = set(map(get_override_key, overrides)), get_defaults(Config)
    for group, names in _RESET_BY_TARGET.items():
        if f"{group}._target_" in overridden_keys and values[group]["_target_"]:
            reset = [name for name in names if f"{group}.{name}" not in overridden_keys]
            values[group] |= {name: defaults[group][name] for name in reset}
    intervals = {"trainer.check_val_every_n_epoch", "trainer.val_check_interval"}
    if intervals & overridden_keys == {"trainer.check_val_every_n_epoch"}:
        values["trainer"]["val_check_interval"] = None
    config = validate(values)
    if check_overrides := TASKS[config.model.kind].check_overrides:
        resolve_name(check_overrides)(config.model, overridden_keys)
    return config


def to_config(composed: DictConfig) -> Config:
    """Resolve the interpolations of `composed`, and validate the result."""
    if "hydra" in composed:  # inside a launcher's job, Hydra has taken it out already
        HydraConfig.instance().set_config(composed)
    return _validate_with_overrides(_resolve_values(composed), HydraConfig.get().overrides.task)


@contextmanager
def open_composer(
    config_dir: str | PathLike[str] | None = None, config_name: str | None = None
) -> Iterator[Composer]:
    """Yield a `Composer`. Hydra's errors become `UserError`, and its globals are restored."""
    _register_schema()
    search_path = create_config_search_path("pkg://heedful.conf")
    if config_dir:
        if not (directory := Path(config_dir).expanduser().absolute()).is_dir():
            raise UserError(f"The config directory {directory} does not exist.")
        if (directory / "config.yaml").exists() and config_name in (None, "config"):
            raise UserError(
                f"{directory} has a config.yaml, which would be ignored. Run a saved one with "
                "heedful reproduce, or rename your own and give --config-name."
            )
        search_path.prepend(
            "command-line", f"file://{directory}", SearchPathQuery(provider="schema")
        )
    shared = GlobalHydra.instance()
    caller_hydra, shared.hydra = shared.hydra, None  # the caller may be a Hydra app too
    caller_config = HydraConfig.instance().cfg
    try:
        yield Composer(Hydra.create_main_hydra2("heedful", search_path), config_name or "config")
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        cause = error.__cause__ if isinstance(error.__cause__, OmegaConfBaseException) else ""
        lines = f"{error}\n{cause}".strip().splitlines()
        raise UserError(" ".join(line.strip() for line in lines[:4])) from error
    finally:
        shared.hydra, HydraConfig.instance().cfg = caller_hydra, caller_config
