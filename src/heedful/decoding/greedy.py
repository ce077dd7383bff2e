"""Greedy search and sampling: one hypothesis for each sentence."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from heedful.decoding.incremental import Hypothesis, IncrementalDecoder
from heedful.transformer.kernels import top_k
from heedful.transformer.translator import END, START

# A Lehmer generator derives further random numbers from a row's uniform sample.
MODULUS, MULTIPLIER = 2**31 - 1, 742_938_285


@dataclass
class Sampling:
    temperature: float = 1  # divides the logits
    top_k: int | None = None  # sample among this many most probable tokens
    top_p: float = 1  # sample among the most probable tokens whose total probability reaches this

    def sample_columns(self, logits: Tensor, uniform_samples: Tensor) -> Tensor:
        """Sample a column of each row, `[rows, 1]`, as a function of `uniform_samples`."""
        top_columns = None
        if self.top_k:
            logits, top_columns = top_k(logits, min(self.top_k, logits.size(1)))
        p = ((logits - logits.amax(1, keepdim=True)) / self.temperature).softmax(1)
        columns, rows = _invert_cdf(p, uniform_samples), torch.arange(len(p), device=p.device)
        states = (uniform_samples * MODULUS).long()
        # Rejection sampling, since sorting the vocabulary would take longer than the model: if the
        # tokens more probable than the sampled one already reach top_p, resample among them.
        while self.top_p < 1 and len(rows):
            p = p * (p > p.gather(1, columns[rows]))
            rejected = (p.sum(1) >= self.top_p) & p.any(1)
            rows, p, states = rows[rejected], p[rejected], states[rejected] * MULTIPLIER % MODULUS
            columns[rows] = _invert_cdf(p, states / MODULUS)
        return columns if top_columns is None else top_columns.gather(1, columns)


def _invert_cdf(p: Tensor, uniform_samples: Tensor) -> Tensor:
    """Return each row's column at the quantile `1 - uniform_samples`, never one where `p` is 0."""
    cdf = p.cumsum(1)
    return torch.searchsorted(cdf, (1 - uniform_samples[:, None]).clamp(min=1e-7) * cdf[:, -1:])


def greedy_search(
    decoder: IncrementalDecoder,
    sampling: Sampling | None = None,
    uniform_samples: Tensor | None = None,
) -> list[Hypothesis]:
    """Decode each sentence by taking the most probable token, or with `sampling` a random one.

    `uniform_samples` is `[batch_size, steps]`, one row for each sentence, so that the output does
    not depend on batching.
    """
    batch_size, device = len(decoder.limits), decoder.limits.device
    output = torch.full((batch_size, int(decoder.limits.max()) + 1), END, device=device)
    tokens = torch.full((batch_size, 1), START, device=device)
    candidate_count = None if sampling else 1
    for position in range(output.size(1)):
        step = decoder.run_step(tokens, torch.ones_like(tokens, dtype=torch.bool), candidate_count)
        logits, grid = step.logits, step.grid
        if sampling and uniform_samples is not None:
            step_samples = uniform_samples[decoder.sentence_indices, position, None]
            columns = sampling.sample_columns(logits, grid.pack(step_samples))
        else:
            columns = top_k(logits, 1)[1]
        tokens = grid.pad(step.get_tokens(torch.arange(len(logits), device=device), columns[:, 0]))
        output[decoder.sentence_indices, position] = tokens[:, 0]
        finished = tokens[:, 0] == END
        if finished.all():
            break
        tokens = tokens[decoder.remove_sentences(finished)]
    return [Hypothesis([t for t in row if t != END], math.nan) for row in output.tolist()]
