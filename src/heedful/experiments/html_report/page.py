"""Renders a template into one HTML file that contains its styles, scripts and data."""

import base64
import gzip
import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

# The start of every report, by which `report` recognizes a file that it may replace.
SIGNATURE = "<!DOCTYPE html>\n<!-- Written by heedful report -->"
_TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"
_SCRIPTS = ("tables.js", "attention.js", "series_chart.js", "series_browser.js", "main.js")


@dataclass
class Page:
    """`variables` are for the template, and `script_data` is for the page's scripts."""

    template: str
    variables: dict[str, Any]
    script_data: dict[str, Any] = field(default_factory=dict)


def to_json_numbers(values: Any) -> Any:
    """Return nested lists, with None for the non-finite numbers that JSON cannot hold."""
    array = np.asarray(values, float)
    return np.where(np.isfinite(array), array, np.array(None)).tolist()


def _compress(text: str) -> str:
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=4, mtime=0)).decode()


def _hash_script(source: str) -> str:
    """Return the Content Security Policy source that lets exactly this script run."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _read_asset(name: str) -> str:
    return (_TEMPLATE_DIRECTORY / name).read_text(encoding="utf-8")


def render_page(page: Page) -> str:
    """Return the page's HTML. Its policy forbids network access, and any script but ours."""
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = "\n".join(map(_read_asset, _SCRIPTS))
    script_data = json.dumps(page.script_data, separators=(",", ":"), allow_nan=False)
    body = environment.get_template(page.template).render(
        page.variables,
        style=_read_asset("style.css"),
        script=script,
        script_hash=_hash_script(script),
        compressed_data=_compress(script_data),
    )
    return f"{SIGNATURE}\n{body}"
