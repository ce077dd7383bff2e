"""Muon, and the optimizer that a config asks for."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from heedful.config.training import OptimizerConfig
from heedful.training.factories import build_object, get_target_values
from heedful.transformer.blocks import TransformerStack
from heedful.transformer.kernels import CPU_HAS_BF16


def orthogonalize(matrices: Tensor) -> Tensor:
    """Move each matrix's singular values close to 1, by five Newton-Schulz steps.

    `matrices` is `[count, rows, columns]`, with no more rows than columns.
    """
    use_bf16 = (
        CPU_HAS_BF16 if matrices.is_cpu else matrices.is_cuda and torch.cuda.is_bf16_supported()
    )
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    x = x.bfloat16() if use_bf16 else x
    for _ in range(5):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    return x.to(matrices.dtype)


class Muon(torch.optim.Optimizer):
    """Orthogonalized momentum for the groups marked `muon`, and AdamW for the others.

    It is one optimizer, so that accumulation, clipping and loss scaling work as for any other.
    """

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            parameters = [p for p in group["params"] if p.grad is not None]
            if parameters:
                (self._step_muon if group["muon"] else self._step_adamw)(parameters, group)
        return loss

    def _step_muon(self, parameters: list[Any], group: dict[str, Any]) -> None:
        for p in parameters:
            if not self.state[p]:
                self.state[p]["momentum_buffer"] = torch.zeros_like(p)
        # A `_foreach` function does the same to each tensor of a list, in one launch on a GPU.
        gradients = [p.grad for p in parameters]
        momenta = [self.state[p]["momentum_buffer"] for p in parameters]
        torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
        torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
        for shape in dict.fromkeys(p.shape for p in parameters):  # one batched product for each
            same_shape = [p for p in parameters if p.shape == shape]
            lookahead = torch.stack([p.grad for p in same_shape]).lerp_(  # Nesterov momentum
                torch.stack([self.state[p]["momentum_buffer"] for p in same_shape]),
                group["momentum"],
            )
            updates = (
                orthogonalize(lookahead.mT).mT if shape[0] > shape[1] else orthogonalize(lookahead)
            )
            # This scale gives the size of AdamW's steps, so the two can share a learning rate.
            step_size = group["lr"] * 0.2 * math.sqrt(max(shape))
            if isinstance(step_size, Tensor):  # in a CUDA graph; `alpha` takes only a number
                updates, step_size = updates * step_size, 1
            torch._foreach_sub_(same_shape, updates.contiguous().unbind(), alpha=step_size)

    def _step_adamw(self, parameters: list[Any], group: dict[str, Any]) -> None:
        for p in parameters:
            if not self.state[p]:
                zeros = {"exp_avg": torch.zeros_like(p), "exp_avg_sq": torch.zeros_like(p)}
                self.state[p].update(zeros, step=p.new_zeros(()))
        averages, squared_averages, steps = (
            [self.state[p][k] for p in parameters] for k in ("exp_avg", "exp_avg_sq", "step")
        )
        adamw(
            parameters,
            [p.grad for p in parameters],
            averages,
            squared_averages,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            maximize=False,
        )


def find_blocks(module: nn.Module) -> list[nn.Module]:
    """Return the blocks of every `TransformerStack` in `module`, of whatever class."""
    stacks = (child for child in module.modules() if isinstance(child, TransformerStack))
    return [block for stack in stacks for block in stack.blocks]


def _group_parameters(module: nn.Module, config: OptimizerConfig) -> list[dict[str, Any]]:
    """Exempt norms and biases from weight decay, and mark the blocks' matrices for Muon."""
    uses_muon = config.name == "muon" and not config.target_path
    block_parameters = {p for block in find_blocks(module) for p in block.parameters()}
    groups = defaultdict(list)
    for p in module.parameters():
        if p.requires_grad:
            groups[p.dim() > 1, uses_muon and p.dim() == 2 and p in block_parameters].append(p)
    return [
        {"params": members, "weight_decay": (config.weight_decay or 0) * decays, "muon": muon}
        for (decays, muon), members in groups.items()
    ]


def build_optimizer(
    module: nn.Module, config: OptimizerConfig, fused: bool = True
) -> torch.optim.Optimizer:
    """Build the optimizer of `config` for the trainable parameters of `module`."""
    groups = _group_parameters(module, config)
    if config.target_path:
        decay_keys = ["weight_decay"] if config.weight_decay else []
        values = get_target_values(config, "lr", "betas", "eps", "momentum", *decay_keys)
        if not decay_keys:  # some optimizers, such as LBFGS, take only one group
            groups = [{"params": [p for x in groups for p in x["params"]], "weight_decay": 0}]
        return build_object(values, "optimizer", groups, base_class=torch.optim.Optimizer)
    options: dict[str, Any] = {
        "lr": config.resolved_lr,
        "betas": tuple(config.betas or (0.9, 0.999)),
        "eps": config.eps or 1e-8,
    }
    if config.name == "muon":
        momentum = 0.95 if config.momentum is None else config.momentum
        return Muon(groups, options | {"momentum": momentum, "fused": True})
    optimizer_class = torch.optim.Adam if config.name == "adam" else torch.optim.AdamW
    return optimizer_class(groups, **options, fused=fused)
