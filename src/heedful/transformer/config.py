"""The architecture options. This module imports no torch, so the config schema loads quickly.

To add an option, add a field here and read it in the layer that uses it. The `model.*` key, its
validation and its inheritance in fine-tuning are derived from the field.
"""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self, get_args, get_origin

Positions = Literal["sinusoidal", "learned", "rotary", "alibi", "relative", "none"]
Activation = Literal["relu", "gelu", "silu", "swiglu", "geglu"]
StackKind = Literal["encoder", "decoder"]
ModuleClass = Callable[..., Any]  # an `nn.Module` subclass, or a function that returns a module

MAX_WIDTH = 65536
_COMPARISONS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


def _define_number(default: float | None, **bounds: float) -> Any:
    return field(default=default, metadata={"bounds": bounds})


def _define_dropout(default: float) -> Any:
    return field(default=default, metadata={"bounds": {"ge": 0, "lt": 1}, "training_only": True})


@dataclass(frozen=True, kw_only=True)
class TransformerConfig:
    """The options that every layer of a `TransformerStack` receives. See docs/model.md."""

    width: int = _define_number(128, ge=1, le=MAX_WIDTH)
    """The number of features of each token: the paper's `d_model`."""
    bias: bool = False
    """Use biases in linear layers and layer norms."""

    heads: int = _define_number(4, ge=1, le=MAX_WIDTH // 2)
    """The number of attention heads. It must divide `width`, unless `head_width` is set."""
    kv_heads: int | None = _define_number(None, ge=1)
    """The number of key-value heads, which must divide `heads`. By default it equals `heads`. Fewer
    heads give grouped-query attention and a smaller cache."""
    head_width: int | None = _define_number(None, ge=1, le=MAX_WIDTH)
    """The number of features of each head. By default `width / heads`."""
    qk_norm: bool = False
    """Apply RMSNorm to the queries and keys of each head."""
    attention_scale: float | None = _define_number(None, gt=0)
    """The factor on the query-key products. By default `1 / sqrt(head_width)`. T5 uses 1."""

    positions: Positions = "sinusoidal"
    """How token positions are encoded."""
    rotary_base: float = _define_number(10000.0, gt=1)
    """The base of the frequencies of `positions=rotary`."""
    relative_buckets: int = _define_number(32, ge=4, le=MAX_WIDTH)
    """The number of distance buckets of `positions=relative`."""
    relative_max_distance: int = _define_number(128, ge=3)
    """With `positions=relative`, larger distances share the last bucket."""

    feedforward: int = _define_number(256, ge=1, le=MAX_WIDTH)
    """The hidden width of the feed-forward layer: the paper's `d_ff`."""
    activation: Activation = "relu"
    """The activation of the feed-forward layer. `swiglu` and `geglu` add a third matrix, so use two
    thirds of `feedforward` for the same parameter count."""
    gelu_approximation: Literal["none", "tanh"] = "none"
    """`tanh` selects the approximate GELU, for `gelu` and `geglu`."""

    norm: Literal["pre", "post"] = "pre"
    """Normalize before each sublayer (`pre`), or after the residual sum (`post`) as in the
    paper."""
    norm_type: Literal["layer", "rms"] = "layer"
    """LayerNorm or RMSNorm. RMSNorm has no bias."""
    norm_eps: float = _define_number(1e-5, gt=0)
    """The epsilon of every norm."""
    final_norm: bool = True
    """Add a norm after the last block of the encoder and of the decoder."""

    dropout: float = _define_dropout(0.1)
    """The dropout rate on the embeddings and on each sublayer's output."""
    attention_dropout: float = _define_dropout(0)
    """The dropout rate on the attention weights."""
    activation_dropout: float = _define_dropout(0)
    """The dropout rate on the feed-forward's hidden layer."""

    attention: ModuleClass | None = None
    """Your own class that computes attention from queries, keys and values."""
    norm_class: ModuleClass | None = None
    """Your own norm class."""
    feedforward_class: ModuleClass | None = None
    """Your own feed-forward class."""
    block_class: ModuleClass | None = None
    """Your own class for a whole encoder or decoder block."""

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Build a config from the items of `options` that are fields and are not None."""
        names = [option.name for option in fields(cls)]
        return cls(**{name: options[name] for name in names if options.get(name) is not None})

    @property
    def resolved_kv_heads(self) -> int:
        return self.kv_heads or self.heads

    @property
    def resolved_head_width(self) -> int:
        return self.head_width or self.width // self.heads

    @property
    def is_gated(self) -> bool:
        return self.activation in ("swiglu", "geglu")

    def __post_init__(self) -> None:
        self._check_fields()
        if self.head_width is None and self.width % self.heads:
            divisors = ", ".join(str(n) for n in range(1, 33) if self.width % n == 0)
            raise ValueError(
                f"heads={self.heads} does not divide width={self.width}. "
                f"These numbers of heads do: {divisors}"
            )
        if self.heads % self.resolved_kv_heads:
            raise ValueError(f"kv_heads={self.kv_heads} does not divide heads={self.heads}")
        if self.positions == "rotary" and self.resolved_head_width % 2:
            raise ValueError(
                "positions=rotary requires an even head width, "
                f"but each of heads={self.heads} has {self.resolved_head_width} features"
            )
        if self.relative_max_distance <= self.relative_buckets // 2:
            raise ValueError(
                f"relative_max_distance={self.relative_max_distance} must be above half of "
                f"relative_buckets={self.relative_buckets}"
            )

    def _check_fields(self) -> None:
        for option in fields(self):
            name, value = option.name, getattr(self, option.name)
            if get_origin(option.type) is Literal and value not in get_args(option.type):
                raise ValueError(f"{name}={value} is not one of {', '.join(get_args(option.type))}")
            for comparison, bound in option.metadata.get("bounds", {}).items():
                if value is not None and not getattr(operator, comparison)(value, bound):
                    raise ValueError(f"{name}={value} must be {_COMPARISONS[comparison]} {bound}")


# The fields that hold a user's class. In a run's config they are import paths.
CLASS_FIELDS = [x.name for x in fields(TransformerConfig) if x.type == ModuleClass | None]
# The fields that do not affect inference, so fine-tuning may change them and export ignores them.
TRAINING_FIELDS = [x.name for x in fields(TransformerConfig) if x.metadata.get("training_only")]
