"""The layers that process each token independently: norms, feed-forward and residuals."""

from torch import Tensor, nn

from heedful.transformer.config import StackKind, TransformerConfig
from heedful.transformer.factory import build_module
from heedful.transformer.kernels import (
    GELU,
    Dropout,
    Linear,
    compute_sparse_feed_forward,
    is_sparse_training_faster,
)


def build_norm(config: TransformerConfig) -> nn.Module:
    """Build `config.norm_class`, or else the norm that `config.norm_type` names.

    layer: (x - mean(x)) / sqrt(variance(x) + eps) * weight + bias
    rms:   x / sqrt(mean(x^2) + eps) * weight
    """
    return build_module(
        config.norm_class or {"layer": nn.LayerNorm, "rms": nn.RMSNorm}[config.norm_type],
        width=config.width,
        normalized_shape=config.width,
        eps=config.norm_eps,
        bias=config.bias,
        config=config,
    )


def build_activation(config: TransformerConfig) -> nn.Module:
    """Build the elementwise function of `config.activation`."""
    if config.activation in ("gelu", "geglu"):
        return GELU(config.gelu_approximation)
    return nn.SiLU() if config.activation in ("silu", "swiglu") else nn.ReLU(inplace=True)


class FeedForward(nn.Module):
    """`down(activation(up(x)))`, or with a gate, `down(activation(gate(x)) * up(x))`."""

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        width, hidden_width, bias = config.width, config.feedforward, config.bias
        self.gate_projection = Linear(width, hidden_width, bias) if config.is_gated else None
        self.up_projection = Linear(width, hidden_width, bias)
        self.activation = build_activation(config)
        self.dropout = Dropout(config.activation_dropout)
        self.down_projection = Linear(hidden_width, width, bias)

    def forward(self, x: Tensor) -> Tensor:
        if self.gate_projection:
            hidden = self.activation(self.gate_projection(x)) * self.up_projection(x)
        else:
            hidden = self.activation(self.up_projection(x))
            if self.training and is_sparse_training_faster(x, hidden) and self._is_plain_relu():
                return compute_sparse_feed_forward(
                    x, hidden, self.up_projection, self.down_projection
                )
        return self.down_projection(self.dropout(hidden))

    def _is_plain_relu(self) -> bool:
        """Return whether the layers compute exactly `down(relu(up(x)))`, and have no hooks."""
        layers = list(self.children())
        return (
            list(map(type, layers)) == [Linear, nn.ReLU, Dropout, Linear]
            and not self.dropout.p
            and not any(x._forward_pre_hooks or x._forward_hooks for x in layers)
            and not any(x._backward_pre_hooks or x._backward_hooks for x in layers)
        )


def build_feed_forward(config: TransformerConfig, kind: StackKind = "encoder") -> nn.Module:
    """Build `config.feedforward_class`, or else `FeedForward`."""
    return build_module(
        config.feedforward_class or FeedForward,
        width=config.width,
        feedforward=config.feedforward,
        dropout=config.activation_dropout,
        bias=config.bias,
        kind=kind,
        config=config,
    )


class Residual(nn.Module):
    """Adds a sublayer's output to its input, with a norm before the sublayer or after the sum."""

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.norm_first = config.norm == "pre"
        self.norm = build_norm(config)
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor, sublayer: nn.Module, *arguments: object) -> Tensor:
        if self.norm_first:
            return x + self.dropout(sublayer(self.norm(x), *arguments))
        return self.norm(x + self.dropout(sublayer(x, *arguments)))
