"""Beam search. Axes: B sentences, N hypotheses per sentence, R active hypotheses."""

import math

import torch

from heedful.decoding.incremental import Hypothesis, IncrementalDecoder
from heedful.transformer.kernels import grouped_top_k
from heedful.transformer.translator import END, START


def beam_search(
    decoder: IncrementalDecoder,
    length_penalty: float = 1,
    n_best: int = 1,
    margin: float = math.inf,
) -> list[list[Hypothesis]]:
    """Return each sentence's `n_best` outputs by log-probability / length ** `length_penalty`.

    A hypothesis is pruned when its log-probability is `margin` below the best of the same length.
    A sentence's result does not depend on the other sentences in the batch.
    """
    batch_size, beam, device = len(decoder.limits), decoder.beam, decoder.limits.device
    results: list[list[Hypothesis]] = [[] for _ in range(batch_size)]
    prefixes = torch.full((batch_size, beam, 1), START, device=device)
    scores = torch.full((batch_size, beam), -torch.inf, device=device)
    scores[:, 0] = 0  # the N initial hypotheses are equal, so only the first is active
    # The n-th best score among each sentence's results.
    score_thresholds = torch.full((batch_size,), -torch.inf, device=device)
    ended_counts = torch.zeros(batch_size, dtype=torch.long, device=device)

    for length in range(1, int(decoder.limits.max()) + 2):
        step = decoder.run_step(prefixes[..., -1], scores > -torch.inf, beam, normalize=True)
        logits, grid = step.logits, step.grid
        assert step.log_normalizer is not None
        offsets = scores - grid.pad(step.log_normalizer)  # offset + logit = log-probability
        rows = grid.pad(torch.arange(len(logits), device=device))
        # At most N of the best 2N candidates end at this step, so at least N continue.
        totals, indices = grouped_top_k(logits, rows, offsets, 2 * beam)
        totals.masked_fill_(totals < totals[:, :1] - margin, -torch.inf)
        parents = indices // logits.size(1)
        tokens = step.get_tokens(rows.gather(1, parents), indices % logits.size(1))
        is_end = tokens == END

        ended = is_end[:, :beam] & totals[:, :beam].isfinite()
        ended_counts += ended.sum(1)
        normalized = totals[:, :beam] / length**length_penalty
        batch_rows, ranks = (ended & (normalized > score_thresholds[:, None])).nonzero(
            as_tuple=True
        )
        if len(batch_rows):
            thresholds = score_thresholds.tolist()
            for row, sentence_index, prefix, score in zip(
                batch_rows.tolist(),
                decoder.sentence_indices[batch_rows].tolist(),
                prefixes[batch_rows, parents[batch_rows, ranks], 1:].tolist(),
                normalized[batch_rows, ranks].tolist(),
                strict=True,
            ):
                hypotheses = [*results[sentence_index], Hypothesis(prefix, score)]
                hypotheses.sort(key=lambda hypothesis: -hypothesis.score)
                results[sentence_index] = hypotheses[:n_best]
                if len(hypotheses) >= n_best:
                    thresholds[row] = hypotheses[n_best - 1].score
            score_thresholds = score_thresholds.new_tensor(thresholds)

        scores, active_indices = totals.masked_fill(is_end, -torch.inf).topk(beam)
        parents, tokens = parents.gather(1, active_indices), tokens.gather(1, active_indices)
        prefixes = torch.cat([prefixes.take_along_dim(parents[..., None], 1), tokens[..., None]], 2)
        decoder.cache.reorder_hypotheses(parents)

        # A sentence is finished when its best prefix cannot exceed the threshold at the maximum
        # length or, once N hypotheses have ended, at the current length.
        final_lengths = torch.where(ended_counts >= beam, length, decoder.limits + 1)
        finished = scores[:, 0] / final_lengths**length_penalty <= score_thresholds
        if finished.all():
            break
        kept_indices = decoder.remove_sentences(finished)
        prefixes, scores, score_thresholds, ended_counts = (
            x[kept_indices] for x in (prefixes, scores, score_thresholds, ended_counts)
        )
    return results
