"""Low-rank adaptation (Hu et al., 2021): train `W + up @ down`, and keep `W` frozen."""

import torch
from torch import Tensor, nn

from heedful.transformer.kernels import Linear, linear


class LoRALinear(Linear):
    """A `Linear` with the weight and the bias of `base`, plus a trainable update of rank `rank`."""

    def __init__(self, base: nn.Linear, rank: int) -> None:
        super().__init__(base.in_features, base.out_features, base.bias is not None, device="meta")
        self.weight, self.bias = base.weight, base.bias
        self.lora_down = nn.Parameter(base.weight.new_empty(rank, base.in_features))
        self.lora_up = nn.Parameter(base.weight.new_zeros(base.out_features, rank))
        nn.init.normal_(self.lora_down, std=base.in_features**-0.5)

    def compute_merged_weight(self) -> Tensor:
        """Return the weight of the equivalent `Linear`."""
        return self.weight.detach().addmm(self.lora_up.detach(), self.lora_down.detach())

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) + linear(linear(input, self.lora_down), self.lora_up)


def add_lora(network: nn.Module, rank: int) -> None:
    """Freeze all of `network`, and give each of its linear layers an update that starts at zero.

    Subclasses of `Linear`, such as a translator's output projection, stay frozen.
    """
    network.requires_grad_(False)
    for name, layer in list(network.named_modules()):
        if type(layer) in (Linear, nn.Linear):
            network.set_submodule(name, LoRALinear(layer, rank).train(layer.training))


@torch.no_grad()
def merge_lora(network: nn.Module) -> None:
    """Undo `add_lora` in place: add each update to its weight, and unfreeze all parameters."""
    for name, layer in list(network.named_modules()):
        if isinstance(layer, LoRALinear):
            merged = Linear(layer.in_features, layer.out_features, device="meta")
            merged.weight, merged.bias = nn.Parameter(layer.compute_merged_weight()), layer.bias
            network.set_submodule(name, merged.train(layer.training))
    network.requires_grad_(True)


def get_merged_parameters(network: nn.Module) -> dict[str, Tensor]:
    """Return the parameters that `network` would have after `merge_lora`, without changing it."""
    parameters: dict[str, Tensor] = dict(network.named_parameters())
    for name, layer in network.named_modules():
        if isinstance(layer, LoRALinear):
            parameters[f"{name}.weight"] = layer.compute_merged_weight()
            del parameters[f"{name}.lora_down"], parameters[f"{name}.lora_up"]
    return parameters
