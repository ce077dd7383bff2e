"""A callback: it adds decaying Gaussian noise to the gradients."""

import torch
from lightning import Callback


class GradientNoise(Callback):
    def __init__(self, scale=0.01):
        self.scale = scale

    def on_before_optimizer_step(self, trainer, module, optimizer):
        deviation = self.scale / (1 + trainer.global_step) ** 0.5
        for parameter in module.parameters():
            if parameter.grad is not None:
                parameter.grad += deviation * torch.randn_like(parameter)
        module.log("train/gradient_noise", deviation)
