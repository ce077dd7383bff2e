"""Matrix products that skip the zeros after a ReLU, on a CPU.

Axes: R rows, W width, F feed-forward width, N nonzero activations.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from heedful.transformer.kernels.dispatch import is_tracing

# `embedding_bag` is vectorized on x86 with AVX2.
CPU_HAS_FAST_SPARSE = bool(torch.cpu.get_capabilities().get("avx2"))
MAX_DENSITY = 0.15  # above this fraction of nonzero inputs, the dense product is faster
MAX_TRAINING_DENSITY = 0.1
MIN_TRAINING_WIDTH = 512  # so that the check of the density costs a dense layer little


class _Pattern(NamedTuple):
    """The indices of a matrix's nonzero entries, `[N]` each, sorted by row."""

    rows: Tensor
    columns: Tensor

    def compute_row_starts(self, row_count: int) -> Tensor:
        """Return the index of each row's first entry, followed by N."""
        return torch.searchsorted(self.rows.contiguous(), torch.arange(row_count + 1))

    def multiply(self, values: Tensor, table: Tensor, row_count: int) -> Tensor:
        """Compute `matrix @ table`, where `matrix` has `row_count` rows and the entries `values`.

        Each output row is the sum of the rows of `table` that its entries select and scale.
        """
        starts = self.compute_row_starts(row_count)[:-1]
        table = table.detach().contiguous()  # `embedding_bag` is slower if it requires a gradient
        return F.embedding_bag(self.columns, table, starts, mode="sum", per_sample_weights=values)


class SparseInputLinear(nn.Module):
    """Computes `x @ weight.T` in inference, for a `[rows, in_features]` that is mostly zero."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.table = weight.detach().T.contiguous()

    def forward(self, x: Tensor) -> Tensor:
        pattern = _Pattern(*x.nonzero(as_tuple=True))
        if len(pattern.rows) > MAX_DENSITY * x.numel():
            return x @ self.table
        return pattern.multiply(x[pattern], self.table, len(x))


class _SparseFeedForward(torch.autograd.Function):
    """A ReLU's gradient is zero where its output is, so all four backward products are sparse."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, up: Tensor, up_bias: Tensor | None, down: Tensor, hidden: Tensor
    ) -> Tensor:
        pattern = _Pattern(*hidden.nonzero().T.contiguous())
        ctx.pattern, values, table = pattern, hidden[pattern], down.T.contiguous()
        ctx.save_for_backward(x, up, up_bias, down, values, table)
        return pattern.multiply(values, table, len(x))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, up, up_bias, down, values, table = ctx.saved_tensors
        if torch.is_grad_enabled():  # create_graph=True
            hidden = F.linear(x, up, up_bias).relu()
            d_up = gradient @ down * (hidden > 0)
            d_bias = None if up_bias is None else d_up.sum(0)
            return d_up @ up, d_up.T @ x, d_bias, gradient.T @ hidden, None
        pattern, gradient = ctx.pattern, gradient.contiguous()
        matrix = torch.sparse_csr_tensor(
            pattern.compute_row_starts(len(x)),
            pattern.columns,
            values,
            (len(x), len(up)),
            check_invariants=False,
        )
        d_values = torch.sparse.sampled_addmm(matrix, gradient, table.T, beta=0).values()
        columns, order = pattern.columns.sort(stable=True)
        transposed = _Pattern(columns, pattern.rows[order])
        return (
            pattern.multiply(d_values, up, len(x)),
            transposed.multiply(d_values[order], x, len(up)),
            None if up_bias is None else pattern.columns.bincount(d_values, len(up)),
            transposed.multiply(values[order], gradient, len(up)).T.contiguous(),
            None,
        )


def is_sparse_training_faster(x: Tensor, hidden: Tensor) -> bool:
    """Return whether `compute_sparse_feed_forward` is faster than autograd for these tensors."""
    return (
        CPU_HAS_FAST_SPARSE
        and x.size(-1) >= MIN_TRAINING_WIDTH
        and hidden.requires_grad
        and hidden.is_cpu
        and hidden.dim() == 2
        and hidden.dtype == torch.float32
        and not is_tracing()
        and bool(hidden.count_nonzero() <= MAX_TRAINING_DENSITY * hidden.numel())
    )


def compute_sparse_feed_forward(
    x: Tensor, hidden: Tensor, up: nn.Linear, down: nn.Linear
) -> Tensor:
    """Compute `down(hidden)`, where `hidden`, `[R, F]`, is `relu(up(x))` and is mostly zero."""
    output = _SparseFeedForward.apply(x, up.weight, up.bias, down.weight, hidden.detach())
    return output if down.bias is None else output + down.bias
