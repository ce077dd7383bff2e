"""The encoder-decoder."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn

from heedful.transformer.attention import KeyValue
from heedful.transformer.blocks import TransformerStack
from heedful.transformer.cache import KVCache
from heedful.transformer.config import TransformerConfig
from heedful.transformer.kernels import Linear, linear
from heedful.transformer.packing import Layout

# The first tokens of every vocabulary. Decoding never outputs a token below END.
PAD, UNKNOWN, START, MASK, END = range(5)
LENGTH_RANGE = 128  # the largest difference of target and source length in a parallel decoder


class OutputProjection(Linear):
    """Computes the logits of the first `size` tokens. The other tokens occur only in sources."""

    def __init__(self, width: int, vocabulary_size: int, bias: bool, size: int) -> None:
        super().__init__(width, vocabulary_size, bias)
        self.size = size

    def get_active_parameters(self) -> tuple[Tensor, Tensor | None]:
        """Return the weight and the bias of the first `size` tokens."""
        if self.size == len(self.weight):  # the backward pass of a slice would copy the gradient
            return self.weight, self.bias
        return self.weight[: self.size], None if self.bias is None else self.bias[: self.size]

    @contextmanager
    def use_full_vocabulary(self) -> Iterator[None]:
        """Compute the logits of the full vocabulary inside the `with` block."""
        size, self.size = self.size, len(self.weight)
        try:
            yield
        finally:
            self.size = size

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, *self.get_active_parameters())


class Translator(nn.Module):
    """Encodes a source sequence, and computes logits for each position of a target sequence.

    Both share one vocabulary, of which targets use the first `output_size` tokens (default: all).
    A `stepwise` decoder predicts each token from the earlier ones. A `parallel` decoder predicts
    all MASK tokens of its input at once. `options` are the fields of `TransformerConfig`.

    >>> model = Translator(vocabulary_size=100, width=32, heads=2)
    >>> model(torch.tensor([[7, 8, 9]]), torch.tensor([[START, 5]])).shape
    torch.Size([1, 2, 100])
    """

    def __init__(
        self,
        vocabulary_size: int,
        *,
        output_size: int | None = None,
        encoder_layers: int = 3,
        decoder_layers: int = 3,
        decoder: str = "stepwise",
        tie_embeddings: bool = True,
        max_length: int = 1024,
        **options: Any,
    ) -> None:
        super().__init__()
        if decoder not in ("stepwise", "parallel"):
            raise ValueError(f"decoder={decoder} is not one of stepwise, parallel")
        self.config = config = TransformerConfig(**options)
        self.parallel, self.max_length = decoder == "parallel", max_length
        self.scale = math.sqrt(config.width)
        self.embedding = nn.Embedding(vocabulary_size, config.width)
        nn.init.normal_(self.embedding.weight, std=1 / self.scale)
        self.encoder = TransformerStack(config, encoder_layers, max_length=max_length)
        self.decoder = TransformerStack(
            config, decoder_layers, "decoder", causal=not self.parallel, max_length=max_length
        )
        self.output = OutputProjection(
            config.width, vocabulary_size, config.bias, output_size or vocabulary_size
        )
        if tie_embeddings:
            self.output.weight = self.embedding.weight
        if self.parallel:
            self.length_predictor = Linear(config.width, 2 * LENGTH_RANGE + 1)

    def copy_modules(self) -> Self:
        """Return a copy that shares the weights, but whose layers and hooks can change."""
        return copy.deepcopy(self, {id(weight): weight for weight in self.parameters()})

    def encode(self, source: Tensor, layout: Layout) -> Tensor:
        """Map packed source tokens `[rows]` to `[rows, width]`."""
        return self.encoder(self.embedding(source) * self.scale, layout)

    def decode(
        self,
        target: Tensor,
        layout: Layout,
        key_values: Sequence[KeyValue],
        cache: KVCache | None = None,
    ) -> Tensor:
        """Map packed target tokens `[rows]` to `[rows, width]`, the input of `self.output`."""
        return self.decoder(self.embedding(target) * self.scale, layout, key_values, cache)

    def compute_length_logits(self, encoded: Tensor, layout: Layout) -> Tensor:
        """Return logits over `target length - source length + LENGTH_RANGE` for each sentence."""
        token_counts = layout.present.sum(1, keepdim=True)
        return self.length_predictor(layout.pad(encoded).sum(1) / token_counts.sqrt())

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        """Map tokens `[batch, length]`, padded with 0, to logits `[batch, length, output_size]`."""
        source_layout, target_layout = Layout.of(source != PAD), Layout.of(target != PAD)
        encoded = self.encode(source_layout.pack(source), source_layout)
        key_values = self.decoder.project_key_value(encoded, source_layout)
        hidden = self.decode(target_layout.pack(target), target_layout, key_values)
        return target_layout.pad(self.output(hidden))

    @torch.no_grad()
    def generate(self, source: Tensor, max_length: int | None = None) -> Tensor:
        """Decode `source`, `[batch, length]`, greedily. `heedful.decoding` has the other methods.

        Each row of the result has 1 to `max_length` tokens, then END, then PAD. By default,
        `max_length` is twice the sentence's length plus 10. Call `eval()` first to disable dropout.
        """
        layout = Layout.of(source != PAD)
        encoded = self.encode(layout.pack(source), layout)
        key_values, source_lengths = (
            self.decoder.project_key_value(encoded, layout),
            layout.present.sum(1),
        )
        limits = 2 * source_lengths + 10
        if max_length is not None:
            if max_length < 1:
                raise ValueError(f"max_length={max_length} must be at least 1")
            limits.fill_(max_length)
        if self.config.positions == "learned":
            limits.clamp_(max=self.max_length - 1)
        if not self.parallel:
            return self._generate_stepwise(key_values, KVCache(self.config, layout), limits)
        differences = self.compute_length_logits(encoded, layout).argmax(1) - LENGTH_RANGE
        lengths = (source_lengths - 1 + differences).clamp(min=1).minimum(limits)
        return self._generate_parallel(key_values, lengths[:, None])

    def _generate_stepwise(
        self, key_values: list[KeyValue], cache: KVCache, limits: Tensor
    ) -> Tensor:
        batch = Layout.full(len(limits), 1, limits.device)
        tokens, outputs = torch.full_like(limits, START), []
        finished = torch.zeros_like(limits, dtype=torch.bool)
        while not finished.all():
            logits = self.output(self.decode(tokens, cache.advance(batch), key_values, cache))
            first_allowed = END if cache.position else END + 1  # an output is never empty
            tokens = first_allowed + logits[:, first_allowed:].argmax(1)
            tokens = tokens.masked_fill(limits <= cache.position, END)
            outputs.append(tokens.masked_fill(finished, PAD))
            finished |= tokens == END
        return torch.stack(outputs, dim=1)

    def _generate_parallel(self, key_values: list[KeyValue], lengths: Tensor) -> Tensor:
        positions = torch.arange(int(lengths.max()) + 1, device=lengths.device)
        layout, is_masked = Layout.of(positions <= lengths), positions < lengths
        target = layout.pack(torch.where(is_masked, MASK, END))
        logits = self.output(self.decode(target, layout, key_values))
        return layout.pad(target.where(target == END, END + 1 + logits[:, END + 1 :].argmax(1)))
