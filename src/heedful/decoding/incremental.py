"""Incremental decoding with a key-value cache, shared by greedy search and beam search.

Axes: B sentences, N hypotheses per sentence, R packed rows (the active hypotheses).
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from heedful.decoding.candidates import compute_candidates
from heedful.decoding.graphed_step import GraphedStep, should_use_graph
from heedful.transformer.cache import KVCache
from heedful.transformer.kernels import compute_selected_logits, linear, log_sum_exp
from heedful.transformer.packing import Layout
from heedful.transformer.translator import END, PAD, OutputProjection, Translator


class Hypothesis(NamedTuple):
    tokens: list[int]  # without START and END
    score: float  # log-probability / length ** length_penalty, or NaN if it was not computed


class Step(NamedTuple):
    """The choices of the next token, for each active hypothesis."""

    logits: Tensor  # [R, columns], minus infinity where the token is not allowed
    grid: Layout  # pads the rows to [B, N]
    log_normalizer: Tensor | None  # [R], if it was requested
    token_table: Tensor | None  # the token of each column; None if that is the column's index
    table_rows: Tensor | None  # [R], each row's index in `token_table`; None if that is its own

    def get_tokens(self, rows: Tensor, columns: Tensor) -> Tensor:
        """Return the tokens whose logits are `logits[rows, columns]`."""
        if self.token_table is None:
            return columns
        return self.token_table[rows if self.table_rows is None else self.table_rows[rows], columns]


@dataclass
class Shortlist:
    """Restricts each sentence's output vocabulary to its likely tokens."""

    frequent_tokens: Tensor  # [n], the most frequent target tokens
    aligned_tokens: Tensor  # [vocabulary, m], the likely translations of each source token

    def select_tokens(self, source: Tensor, output: OutputProjection) -> tuple[Tensor, Tensor, int]:
        """Return each sentence's tokens `[B, n]`, their biases, and the number of shared tokens.

        The tokens that all sentences share come first, starting with END. Rows are padded with
        PAD, whose bias is minus infinity.
        """
        weight, bias = output.get_active_parameters()
        output_size, frequent = len(weight), self.frequent_tokens
        shared = frequent[(frequent > END) & (frequent < output_size)]
        allowed = source.new_zeros(len(source), len(self.aligned_tokens), dtype=torch.bool)
        allowed.scatter_(1, self.aligned_tokens[source].flatten(1).long(), True)
        allowed[:, : END + 1] = allowed[:, shared] = False
        sentence_indices, tokens = allowed[:, :output_size].nonzero(as_tuple=True)
        counts = sentence_indices.bincount(minlength=len(source))[:, None]
        present = torch.arange(int(counts.max()), device=source.device) < counts
        specific = torch.full_like(present, PAD, dtype=torch.long).masked_scatter_(present, tokens)
        shared = F.pad(shared, (1, 0), value=END)
        selected = torch.cat([shared.expand(len(source), -1), specific], 1)
        bias = weight.new_zeros(selected.shape) if bias is None else bias[selected]
        return selected, bias.masked_fill(selected == PAD, -torch.inf), len(shared)


class IncrementalDecoder:
    """Decodes `beam` hypotheses for each sentence of `source`, `[B, length]`, a token at a time.

    The output of sentence `b` has from 1 to `limits[b]` tokens.
    """

    def __init__(
        self,
        model: Translator,
        source: Tensor,
        limits: Tensor,
        beam: int = 1,
        shortlist: Shortlist | None = None,
        cuda_graphs: bool = False,
    ) -> None:
        self.model, self.limits, self.beam = model, limits, beam
        self.min_limit = int(limits.min())
        layout = Layout.of(source != PAD)
        encoded = model.encode(layout.pack(source), layout)
        self.key_values = model.decoder.project_key_value(encoded, layout)
        self.cache = KVCache(model.config, layout, beam)
        self.graphed_step: GraphedStep | None = None
        shape = len(source) * beam, int(limits.max()) + 1
        if cuda_graphs and should_use_graph(model, *shape):
            self.graphed_step = GraphedStep(model, self.key_values, self.cache, *shape)
        self.end_column = END
        self.column_tokens: Tensor | None = None  # with a shortlist, [B, columns]
        if shortlist:
            tokens, bias, shared_count = shortlist.select_tokens(source, model.output)
            self.end_column, self.column_tokens = 0, tokens
            self.shared_weight = model.output.weight[tokens[0, :shared_count]]
            self.shared_bias = bias[0, :shared_count]
            self.specific_tokens = tokens[:, shared_count:].contiguous()
            self.specific_bias = bias[:, shared_count:].contiguous()

    @property
    def sentence_indices(self) -> Tensor:
        """The indices in `source` of the unfinished sentences."""
        return self.cache.sentence_indices

    def run_step(
        self, tokens: Tensor, active: Tensor, k: int | None = None, normalize: bool = False
    ) -> Step:
        """Decode the newest `tokens` of the `active` hypotheses, both `[B, N]`.

        With `k`, the logits may lack all but END and the `k` best other tokens of each row.
        """
        grid = Layout.of(active)
        row_layout = self.cache.advance(grid)
        if self.graphed_step:
            hidden = self.graphed_step(grid.pack(tokens))
        else:
            hidden = self.model.decode(grid.pack(tokens), row_layout, self.key_values, self.cache)
        if self.column_tokens is None:
            logits, table, log_normalizer = compute_candidates(
                self.model.output, hidden, k, normalize
            )
            table_rows = None
        else:
            logits, table = self._compute_shortlist_logits(hidden), self.column_tokens
            log_normalizer = log_sum_exp(logits) if normalize else None
            table_rows = self.cache.row_sentences
        return Step(self._mask_logits(logits, grid), grid, log_normalizer, table, table_rows)

    def _compute_shortlist_logits(self, hidden: Tensor) -> Tensor:
        specific_logits = compute_selected_logits(
            hidden,
            self.model.output.weight,
            self.specific_tokens.index_select(0, self.cache.row_sentences),
            self.specific_bias.index_select(0, self.cache.row_sentences),
        )
        shared_logits = linear(hidden, self.shared_weight, self.shared_bias)
        return torch.cat([shared_logits, specific_logits], 1)

    def _mask_logits(self, logits: Tensor, grid: Layout) -> Tensor:
        """Mask in place the special tokens, END at the first step, and all but END at the limit."""
        position = self.cache.position
        logits[:, : self.end_column + (position == 0)] = -torch.inf
        if position >= self.min_limit:
            at_limit = (self.limits <= position)[:, None].expand(-1, self.beam)
            logits[grid.pack(at_limit), self.end_column + 1 :] = -torch.inf
        return logits

    def remove_sentences(self, finished: Tensor) -> Tensor | slice:
        """Remove the sentences where `finished`, `[B]`, is True. Return the others' indices."""
        kept_indices = (~finished).nonzero()[:, 0]
        if len(kept_indices) == len(finished):
            return slice(None)
        self.limits = self.limits[kept_indices]
        self.cache.keep_sentences(kept_indices)
        return kept_indices
