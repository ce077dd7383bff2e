"""Parsing and quoting of command-line overrides, for Hydra's grammar."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from heedful.errors import UserError

# Overriding one key of a pair clears the recipe's value of the other.
MUTUALLY_EXCLUSIVE_KEYS = (
    ("trainer.max_steps", "trainer.max_epochs"),
    ("data.batch_size", "data.batch_tokens"),
    ("model.layers", "model.encoder_layers"),
    ("model.layers", "model.decoder_layers"),
)
# The keys whose values are names or paths, in which commas and `${` are ordinary characters.
_TEXT_KEY = re.compile(
    r"name|hydra\.(run|sweep)\.dir"
    r"|model\.(vectors|start_from|distill_from|blend_with|prefix)"
    r"|model\.replay_file|data\.\w+_covariates"
    r"|data\.(\w*file|\w*source|\w*target|time|series|sheet|missing|date_format|decimal|columns)"
)
_NOT_AN_INTERPOLATION = r"(?!oc\.|hydra[:.]|now:|name\}|seed\}|(model|data|optimizer|trainer)\.)"


@cache
def _get_parser() -> OverridesParser:
    return OverridesParser.create()


def parse_override(override: str, config_loader: ConfigLoader | None = None) -> Override:
    """Parse one override. `config_loader` lists the options that `glob(...)` matches."""
    parsed = _get_parser().parse_override(override)
    parsed.config_loader = config_loader
    return parsed


def _try_parse(override: str) -> Override | None:
    try:
        return parse_override(override)
    except HydraException:
        return None


def quote_string(text: str) -> str:
    """Return `text` as a quoted string of Hydra's grammar."""
    return QuotedString(text, Quote.single).with_quotes()


def get_override_key(override: str) -> str:
    """Return the key of `override`, without a leading `+` or `~`."""
    return override.partition("=")[0].lstrip("+~")


def is_hydra_override(override: str) -> bool:
    """Return whether `override` configures Hydra, and not the job."""
    return get_override_key(override).startswith(("hydra.", "hydra/"))


def quote_override(override: str, sweep: bool = False) -> str:
    """Quote a value that Hydra would refuse or misread: `收盘价`, `my data (1).csv`, `${price}`."""
    key, equals, value = override.partition("=")
    if not equals and not key.startswith("~"):
        raise UserError(f"{override} is not an override. Write key=value, as in model.heads=4.")
    is_text = bool(_TEXT_KEY.fullmatch(get_override_key(override)))
    if is_text:
        value = _escape_interpolations(value, _NOT_AN_INTERPOLATION)
    parsed = _try_parse(key + equals + value)
    if parsed and parsed.is_sweep_override() and not sweep and not is_text:
        raise UserError(f"{override} gives several values. To sweep over them, add -m.")
    if parsed and not is_text:
        return override

    if sweep and parsed and parsed.is_sweep_override() and re.match(r"\w+\(", value):
        return override  # choice(…), range(…), glob(…)
    result = (
        key + equals + ",".join(map(_quote_text_value, _split_choices(value) if sweep else [value]))
    )
    if not _try_parse(result):
        raise UserError(f"Cannot read the override {override}. Write key=value, as in seed=1.")
    return result


def format_text_override(key: str, text: str) -> str:
    """Return the override that sets `key` to exactly `text`, with no interpolation."""
    return f"{key}={quote_string(_escape_interpolations(text))}"


def _escape_interpolations(text: str, lookahead: str = "") -> str:
    return re.sub(r"(\\*)\$\{" + lookahead, r"\1\1\\${", text)


def _quote_text_value(value: str) -> str:
    """Quote `value`, unless it is null, a list, an integer or already quoted. `007` is text."""
    if inner := re.fullmatch(r"\[([^][]*)\]", value):
        return (
            "["
            + ",".join(_quote_text_value(x.strip()) for x in _split_choices(inner[1]) if x.strip())
            + "]"
        )
    is_literal = re.fullmatch(r"""null|0|-?[1-9]\d*|'.*'|".*\"""", value, re.ASCII)
    return value if is_literal and _try_parse(f"key={value}") else quote_string(value)


def _split_choices(value: str) -> list[str]:
    """Split `value` at the commas that are outside quotes and brackets."""
    item = r"""\s*'[^']*'|\s*"[^"]*"|(?:\[[^][]*\]|\([^()]*\)|[^,])*"""
    return re.findall(rf"(?:^|(?<=,))(?:{item})", value)


def clear_conflicting_keys(values: dict[str, Any], overrides: Iterable[str]) -> None:
    """Set to null each key of `values` that is mutually exclusive with an overridden key."""
    overridden_keys = {
        get_override_key(override) for override in overrides if not override.endswith("=null")
    }
    for pair in MUTUALLY_EXCLUSIVE_KEYS:
        if pair[0] == "model.layers" and overridden_keys.issuperset(pair):
            raise UserError(f"model.layers sets {pair[1]} too. Give one or the other.")
        for key, other_key in (pair, pair[::-1]):
            group, name = other_key.split(".")
            if (
                key in overridden_keys
                and other_key not in overridden_keys
                and name in values.get(group, {})
            ):
                values[group][name] = None
