"""The figures that the loggers show during training."""

import math
from pathlib import Path
from tempfile import TemporaryDirectory

from lightning import LightningModule
from torch import Tensor
from torch.nn.functional import interpolate

from heedful.errors import UserError
from heedful.tasks.plots import figure
from heedful.training.module import BaseModule
from heedful.training.pipeline import Pipeline

_MAX_LABELS = 24  # on each axis
_MAP_SIZE, _MARGIN = 320, 100  # in pixels


def _position_labels(labels: list[str]) -> list[tuple[float, str]]:
    """Return up to `_MAX_LABELS` labels, each with the offset in pixels of its cell's center."""
    indices = range(0, len(labels), math.ceil(len(labels) / _MAX_LABELS))
    return [((index + 0.5) * _MAP_SIZE / len(labels), labels[index]) for index in indices]


def _plot_mean_attention(
    path: Path, title: str, weights: Tensor, queries: list[str], keys: list[str]
) -> None:
    """Draw `[queries, keys]` weights. There is no `Axes`, which would double the time."""
    pixels = interpolate(weights.float()[None, None], _MAP_SIZE, mode="nearest-exact")[0, 0]
    with figure(path, 5, 5, layout="none", dpi=90) as canvas:
        canvas.figimage(pixels.numpy(), _MARGIN, _MARGIN, vmin=0, origin="upper")
        for offset, label in _position_labels(queries):
            y = _MARGIN + _MAP_SIZE - offset
            canvas.text(_MARGIN - 4, y, label, ha="right", va="center", transform=None)
        for offset, label in _position_labels(keys):
            x = _MARGIN + offset
            canvas.text(x, _MARGIN - 4, label, ha="center", va="top", rotation=90, transform=None)
        canvas.suptitle(title)


def draw_attention(pipeline: Pipeline, module: LightningModule) -> dict[str, bytes]:
    """Return a PNG file, by name, of the last layer's attention, if the task has a predictor.

    A translator attends over its first validation sentence, and a forecaster over its last window.
    """
    if not (predictor := pipeline.build_predictor(module)):
        return {}
    samples = module.get_samples() if isinstance(module, BaseModule) else []
    try:
        attention = predictor.attention(samples[0].get("source") if samples else None)
    except UserError:  # there is no sentence to draw, or the user's attention gives no weights
        return {}
    kind = "cross" if "cross" in attention else "encoder"
    weights, queries, keys = attention[kind]
    title = f"Last layer's {kind} attention, mean of {weights.size(1)} heads"
    with TemporaryDirectory() as directory:
        path = Path(directory, "attention.png")
        _plot_mean_attention(path, title, weights[-1].mean(0), queries, keys)
        return {path.stem: path.read_bytes()}
