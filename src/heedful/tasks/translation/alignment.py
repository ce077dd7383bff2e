"""The alignment of a translation's characters to those of its source, from cross-attention."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor

from heedful.data.text.tokenizer import SPACE, Tokenizer
from heedful.tasks.translation.batching import pad_tokens
from heedful.tasks.translation.sentences import Output
from heedful.transformer.attention import record_attention
from heedful.transformer.packing import Layout
from heedful.transformer.translator import END, PAD, START, Translator

BATCH_TOKENS = 1024  # padded, on the longer side

type Segment = tuple[list[int], list[int]]  # source and output tokens, without END


class Aligner:
    """Aligns the translations that `network` made with the tokens `prefix` before each source."""

    def __init__(self, network: Translator, tokenizer: Tokenizer, prefix: list[int]) -> None:
        self.network, self.tokenizer, self.prefix = network, tokenizer, prefix

    def align_characters(self, translations: Sequence[tuple[str, Output]]) -> Iterator[np.ndarray]:
        """Yield weights for each source text and its output.

        They are `[output characters, source characters]`, not counting whitespace.
        """
        blocks = iter(self.align_tokens([x for _, output in translations for x in output.segments]))
        for source_text, output in translations:
            if not output.segments:
                yield np.zeros((0, len("".join(source_text.split()))))
                continue
            sides = zip((source_text, output.text), zip(*output.segments, strict=True), strict=True)
            source_map, output_map = (
                _map_characters_to_tokens(text, list(chain(*side)), self.tokenizer)
                for text, side in sides
            )
            token_weights = torch.block_diag(*islice(blocks, len(output.segments)))
            yield output_map @ token_weights.numpy() @ source_map.T

    def align_tokens(self, segments: Sequence[Segment]) -> list[Tensor]:
        """Return weights `[output tokens, source tokens]` for each segment. Each row sums to 1."""
        network = self.network.copy_modules()  # so that other threads do not trigger the hooks
        lengths = [max(len(self.prefix) + len(x), len(y)) + 1 for x, y in segments]
        order = sorted(range(len(segments)), key=lambda index: -lengths[index])
        weights: dict[int, Tensor] = {}
        while (start := len(weights)) < len(order):
            indices = order[start : start + max(BATCH_TOKENS // lengths[order[start]], 1)]
            batch_scores = self._compute_scores(network, [segments[index] for index in indices])
            for index, padded_scores in zip(indices, batch_scores, strict=True):
                source, output = segments[index]
                scores = padded_scores[: len(output), len(self.prefix) :][:, : len(source)] + 1e-12
                scores = scores / scores.sum(0).sqrt()  # some tokens attract every query
                weights[index] = scores / scores.sum(1, keepdim=True)
        return [weights[index] for index in range(len(segments))]

    @torch.inference_mode()
    def _compute_scores(self, network: Translator, segments: Sequence[Segment]) -> Tensor:
        """Return `[batch, queries, keys]`. The query at index `i` predicts output token `i`."""
        sources = [[*self.prefix, *x, END] for x, _ in segments]
        targets = [[*y, END] if network.parallel else [START, *y] for _, y in segments]
        source, target = (
            pad_tokens(x, network.embedding.weight.device) for x in (sources, targets)
        )
        source_layout, layout = Layout.of(source != PAD), Layout.of(target != PAD)
        encoded = network.encode(source_layout.pack(source), source_layout)
        key_values = network.decoder.project_key_value(encoded, source_layout)
        with record_attention(network.decoder) as weights:
            network.decode(layout.pack(target), layout, key_values)
        heads = torch.cat([x for name, x in weights.items() if name.endswith(":cross")], dim=1)
        # Squaring favors the heads that attend to one token, over those that average many.
        return heads.float().square().sum(1).cpu()


def _map_characters_to_tokens(text: str, tokens: Sequence[int], tokenizer: Tokenizer) -> np.ndarray:
    """Return `[characters of text without whitespace, tokens]`. Each token's column sums to 1.

    If normalization has changed the number of characters, the offsets are scaled.
    """
    lengths = [len(piece.replace(SPACE, "")) for piece in tokenizer.pieces(tokens)]
    character_count = len("".join(text.split()))
    ends = np.cumsum(lengths) * character_count / max(sum(lengths), 1)
    starts = np.concatenate([[0], ends[:-1]]).round().clip(max=character_count - 1)
    offsets = np.arange(character_count)[:, None]
    # A token that is only a space belongs to the next character.
    membership = (starts <= offsets) & (offsets < np.maximum(ends.round(), starts + 1))
    return membership / membership.sum(0).clip(min=1)
