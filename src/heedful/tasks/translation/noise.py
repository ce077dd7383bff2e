"""Noisy decoder inputs.

With teacher forcing alone, a decoder reads only correct prefixes, so its own errors at inference
are outside its training distribution. Replacing a share of its inputs reduces this exposure bias.
"""

import math

import torch
from torch import Tensor

from heedful.tasks.translation.config import NoiseConfig
from heedful.transformer.translator import END


def compute_noise_rate(noise: NoiseConfig, progress: float) -> float:
    """Return the share to replace at `progress`, from 0 to 1. It ends at `noise.rate`."""
    if noise.schedule == "constant":
        return noise.rate
    curve = {
        "linear": lambda t: t,
        "exponential": lambda t: -math.exp(-5 * t),  # the clean share decays exponentially
        "inverse_sigmoid": lambda t: 1 / (1 + math.exp(6 - 12 * t)),  # slow, fast, slow
    }[noise.schedule]
    return noise.rate * (curve(progress) - curve(0)) / (curve(1) - curve(0))


def replace_tokens(inputs: Tensor, replacements: Tensor, rate: Tensor | float) -> Tensor:
    """Replace each token with probability `rate`. Special tokens and padding are kept."""
    chosen = (torch.rand(inputs.shape, device=inputs.device) < rate) & (inputs > END)
    return torch.where(chosen, replacements, inputs)
