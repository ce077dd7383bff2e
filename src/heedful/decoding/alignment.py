"""The attention weights with which a translator produces a given output."""

import torch
from torch import Tensor

from heedful.transformer.attention import record_attention
from heedful.transformer.translator import END, START, Translator


def compute_attention(model: Translator, source: list[int], output: list[int]) -> dict[str, Tensor]:
    """Return the weights that `record_attention` collects when `model` translates one sentence.

    Neither `source` nor `output` includes END. The query at index `i` predicts `output[i]`.
    """
    target = [*output, END] if model.parallel else [START, *output]
    device = model.embedding.weight.device
    with torch.inference_mode(), record_attention(model) as weights:
        model(torch.tensor([[*source, END]], device=device), torch.tensor([target], device=device))
    return weights
