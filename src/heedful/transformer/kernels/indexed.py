"""Decoding kernels in which each row reads a few indexed rows of a large table.

Gathering those rows takes longer than the arithmetic, so a CPU reads them through sparse products.
Axes: R rows, H heads, K keys, D head width.
"""

import math
import warnings

import torch
import torch.nn.functional as F
from torch import Tensor

from heedful.transformer.kernels.attention import MASK_VALUE


def supports_sparse_kernel(x: Tensor, table: Tensor) -> bool:
    """Return whether the sparse product supports these tensors and is faster than a gather."""
    return x.is_cpu and len(x) > 8 and x.dtype == table.dtype and x.itemsize >= 4


def _build_sparse_matrix(columns: Tensor, values: Tensor, column_count: int) -> Tensor:
    """Return a CSR matrix with `values` at `columns`, both `[rows, entries]`.

    `sampled_addmm` processes entries independently, so columns may be unsorted and may repeat.
    """
    row_starts = torch.arange(0, columns.numel() + 1, columns.size(1))
    shape = len(columns), column_count
    return torch.sparse_csr_tensor(
        row_starts, columns.flatten(), values.flatten(), shape, check_invariants=False
    )


# torch warns that CSR support is in beta when a process creates its first CSR tensor. That happens
# here, because `catch_warnings`, which restores the filters, is unsafe in decoding threads.
with warnings.catch_warnings(action="ignore"):
    _build_sparse_matrix(torch.zeros(1, 1, dtype=torch.long), torch.zeros(1, 1), 1)


def compute_selected_logits(x: Tensor, weight: Tensor, tokens: Tensor, bias: Tensor) -> Tensor:
    """Compute `(x @ weight.T).gather(1, tokens) + bias`."""
    if not supports_sparse_kernel(x, weight) or not tokens.numel():
        return (torch.embedding(weight, tokens) @ x[..., None])[..., 0] + bias
    logits = torch.sparse.sampled_addmm(
        _build_sparse_matrix(tokens, bias, len(weight)), x, weight.T
    )
    return logits.values().view(tokens.shape)


class IndexedAttention:
    """The table rows that each query attends to in one decoding step. All layers share it.

    `indices` is `[R, H, K]` and `mask` is `[R, 1, 1, K]`. A table is `[..., D]`, and is indexed as
    a matrix with D columns.
    """

    def __init__(self, indices: Tensor, mask: Tensor) -> None:
        self.indices, self.mask = indices, mask
        self._sparse_mask: Tensor | None = None

    def gather(self, table: Tensor) -> Tensor:
        """Return the indexed rows of `table`, `[R, H, K, D]`."""
        return torch.embedding(table.flatten(0, -2), self.indices)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, score_bias: Tensor | None = None
    ) -> Tensor:
        """Attend from `query`, `[R, H * D]`, to `gather(key)` and `gather(value)`.

        `score_bias` is `[1, H, 1, K]`. The result is `[R, H * D]`.
        """
        key, value, indices = key.flatten(0, -2), value.flatten(0, -2), self.indices.flatten(0, 1)
        if self._sparse_mask is None:
            mask = torch.where(self.mask[:, 0], 0.0, MASK_VALUE).to(key).expand_as(self.indices)
            self._sparse_mask = _build_sparse_matrix(indices, mask.contiguous(), len(key))
        queries, scale = query.reshape(-1, key.size(1)), 1 / math.sqrt(key.size(1))
        sparse_scores = torch.sparse.sampled_addmm(self._sparse_mask, queries, key.T, alpha=scale)
        scores = sparse_scores.values().view(len(queries), -1)
        if score_bias is not None:
            scores = (scores.view_as(self.indices) + score_bias[:, :, 0].to(key)).flatten(0, 1)
        # A softmax along a short last axis is several times slower.
        weights = (scores.T.softmax(0).T if len(queries) > 64 else scores.softmax(1)).contiguous()
        # `embedding_bag` computes a weighted sum of table rows.
        output = F.embedding_bag(indices, value, mode="sum", per_sample_weights=weights)
        return output.view_as(query)
