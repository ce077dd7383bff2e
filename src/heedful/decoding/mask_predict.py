"""Mask-predict: predict a length, then all tokens at once, then the least confident ones again.

Axes: B sentences, C candidate lengths per sentence, L positions.
"""

import math

import torch
from torch import Tensor

from heedful.decoding.candidates import compute_candidates
from heedful.decoding.incremental import Hypothesis, Shortlist
from heedful.transformer.kernels import log_sum_exp, top_k
from heedful.transformer.packing import Layout
from heedful.transformer.translator import END, LENGTH_RANGE, MASK, PAD, Translator


def mask_predict(
    model: Translator,
    source: Tensor,
    max_length: int,
    candidates: int = 1,
    rounds: int = 1,
    length: int | None = None,
    length_scale: float = 1,
    scored: bool = True,
    shortlist: Shortlist | None = None,
    halve: bool = False,
) -> list[list[Hypothesis]]:
    """Return each sentence's outputs at its `candidates` most probable lengths, the best first.

    `length` fixes the length, and `length_scale` multiplies the predicted ones. With
    `scored=False`, scores are NaN unless the search needs them. With `halve`, each round keeps
    only the better half of a sentence's candidates.
    """
    scored = scored or candidates > 1 or rounds > 1
    layout = Layout.of(source != PAD)
    encoded = model.encode(layout.pack(source), layout)
    key_values = model.decoder.project_key_value(encoded, layout)
    if length is None:
        length_log_p, differences = (
            model.compute_length_logits(encoded, layout).log_softmax(1).topk(candidates)
        )
        lengths = layout.present.sum(1, keepdim=True) - 1 + differences - LENGTH_RANGE
        lengths = (lengths * length_scale).round()
    else:
        lengths, candidates = source.new_full((len(source), 1), length), 1
        length_log_p = torch.zeros_like(lengths)
    lengths = lengths.long().clamp(1, max_length).view(-1, 1)  # [B * C, 1]

    positions = torch.arange(int(lengths.max()) + 1, device=source.device)
    layout = Layout.of(positions <= lengths)
    tokens = torch.where(positions < lengths, MASK, END)  # [B * C, L]; END follows the last token
    confidence = torch.zeros_like(tokens, dtype=torch.float32)  # log-probabilities
    length_log_p = length_log_p.flatten()
    projection = shortlist and _ShortlistProjection(model, shortlist, source)
    for round_number in range(1, rounds + 1):
        masked = tokens == MASK
        hidden = layout.pad(model.decode(layout.pack(tokens), layout, key_values))
        if masked.any():
            confidence[masked], tokens[masked] = (
                projection.predict_tokens(hidden, masked)
                if projection
                else predict_tokens(model, hidden[masked], scored)
            )
        mean_log_p = (length_log_p + confidence.sum(1)) / lengths[:, 0]
        if round_number == rounds:
            break
        if halve and candidates > 1:
            rows = torch.arange(len(tokens), device=source.device).view(-1, candidates)
            candidates = math.ceil(candidates / 2)
            kept_indices = rows.gather(1, mean_log_p[rows].topk(candidates).indices).flatten()
            tokens, confidence, length_log_p, lengths = (
                x[kept_indices] for x in (tokens, confidence, length_log_p, lengths)
            )
            layout = Layout.of(positions <= lengths)
        order = confidence.masked_fill(positions >= lengths, torch.inf).argsort(dim=1, stable=True)
        confidence_ranks = order.argsort(dim=1)
        tokens[confidence_ranks < lengths * (rounds - round_number) // rounds] = MASK

    scores = mean_log_p.tolist() if scored else [math.nan] * len(mean_log_p)
    hypotheses = [
        Hypothesis(row[: row.index(END)], s) for row, s in zip(tokens.tolist(), scores, strict=True)
    ]
    return [
        sorted(hypotheses[start : start + candidates], key=lambda h: -h.score)
        for start in range(0, len(hypotheses), candidates)
    ]


class _ShortlistProjection:
    """The output projection, restricted to each sentence's shortlist."""

    def __init__(self, model: Translator, shortlist: Shortlist, source: Tensor) -> None:
        tokens, bias, _ = shortlist.select_tokens(source, model.output)
        self.tokens, self.bias = tokens[:, 1:], bias[:, None, 1:]  # without END
        self.weight = torch.embedding(model.output.weight, self.tokens).mT

    def predict_tokens(self, hidden: Tensor, masked: Tensor) -> tuple[Tensor, Tensor]:
        """Apply `predict_tokens` to the `masked` positions of `hidden`, `[B * C, L, width]`."""
        hidden = hidden.reshape(len(self.tokens), -1, hidden.size(2))
        sentence, position = masked.view(hidden.shape[:2]).nonzero(as_tuple=True)
        logits = torch.baddbmm(self.bias, hidden, self.weight)[sentence, position].float()
        max_logits, column = top_k(logits, 1)
        return max_logits[:, 0] - log_sum_exp(logits), self.tokens[sentence, column[:, 0]]


def predict_tokens(model: Translator, hidden: Tensor, scored: bool = True) -> tuple[Tensor, Tensor]:
    """Return the score and the id of each row's most probable non-special token.

    The score is a log-probability, or with `scored=False` a logit.
    """
    results = []
    for block in hidden.split(512):  # to bound the memory of the logits
        logits, tokens, log_normalizer = compute_candidates(model.output, block, 1, scored)
        logits[:, : END + 1] = -torch.inf
        scores, columns = top_k(logits, 1)
        scores = scores[:, 0] if log_normalizer is None else scores[:, 0] - log_normalizer
        tokens = columns if tokens is None else tokens.gather(1, columns)
        results.append((scores.float(), tokens[:, 0]))
    return torch.cat([p for p, _ in results]), torch.cat([t for _, t in results])
