"""Optimized operations. Each docstring gives the plain formula, and a test compares the two.

A kernel is selected by CPU features and tensor shapes, never by timing, so results are
deterministic. Under `torch.compile`, `torch.export` and `torch.func`, the plain formulas run.
"""

from heedful.transformer.kernels.attention import GPU_ATTENTION, attend
from heedful.transformer.kernels.cross_entropy import compute_output_loss
from heedful.transformer.kernels.dispatch import CPU_HAS_BF16, ROW_BLOCK, is_tracing, round_up_rows
from heedful.transformer.kernels.dropout import Dropout
from heedful.transformer.kernels.gather import GatherIndices, gather_rows
from heedful.transformer.kernels.gelu import GELU
from heedful.transformer.kernels.indexed import (
    IndexedAttention,
    compute_selected_logits,
    supports_sparse_kernel,
)
from heedful.transformer.kernels.logsumexp import log_sum_exp
from heedful.transformer.kernels.matmul import Linear, linear
from heedful.transformer.kernels.sparse import (
    compute_sparse_feed_forward,
    is_sparse_training_faster,
)
from heedful.transformer.kernels.tiled_output import TopLogits, compute_top_logits, should_tile
from heedful.transformer.kernels.topk import grouped_top_k, top_k

__all__ = [
    "CPU_HAS_BF16",
    "GELU",
    "GPU_ATTENTION",
    "ROW_BLOCK",
    "Dropout",
    "GatherIndices",
    "IndexedAttention",
    "Linear",
    "TopLogits",
    "attend",
    "compute_output_loss",
    "compute_selected_logits",
    "compute_sparse_feed_forward",
    "compute_top_logits",
    "gather_rows",
    "grouped_top_k",
    "is_sparse_training_faster",
    "is_tracing",
    "linear",
    "log_sum_exp",
    "round_up_rows",
    "should_tile",
    "supports_sparse_kernel",
    "top_k",
]
