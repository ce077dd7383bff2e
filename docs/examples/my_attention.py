"""Custom attention classes. Select one with model.attention=my_attention.CosineAttention"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class CosineAttention(nn.Module):
    """Scores by the cosine similarity of query and key, times a learned scale for each head."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.sharpness = nn.Parameter(torch.full((heads, 1, 1), 8.0))  # the inverse temperature

    def forward(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
        scores = F.normalize(query, dim=-1) @ F.normalize(key, dim=-1).mT * self.sharpness
        return scores.masked_fill(~mask, -torch.inf).softmax(-1) @ value


class LocalAttention(nn.Module):
    """Limits self-attention to the keys within `radius` positions of the query."""

    def __init__(self, kind: str, radius: int = 2) -> None:
        super().__init__()
        self.kind, self.radius = kind, radius

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor,
        query_positions: Tensor,
        key_positions: Tensor,
    ) -> Tensor:
        if self.kind != "cross":
            mask = mask & ((query_positions[:, None] - key_positions).abs() <= self.radius)
        return F.scaled_dot_product_attention(query, key, value, mask)
