"""Int8 matrix products for inference on a CPU, through oneDNN.

Each input row has its own scale, so a row's output does not depend on the rest of its batch.
Large products take about half the time of fp32, and have a relative error of a few percent.
"""

import torch
from torch import Tensor, nn

from heedful.transformer.kernels.matmul import Linear

CPU_HAS_FAST_INT8 = bool(
    torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx2")
)
MIN_WEIGHT_COUNT = 1 << 17  # with a smaller matrix, quantizing the input cancels the gain
MIN_MULTIPLICATION_COUNT = 1 << 23  # with fewer, the overhead of 0.1 ms a call cancels it
# Without VNNI, x86 adds two uint8 * int8 products in an int16, so 2 * 255 * weight must fit in it.
_MAX_WEIGHT = 64
_MIN_SCALE = 1e-30  # the scale of a row of zeros


def is_int8_faster(weight: Tensor, row_count: int) -> bool:
    """Return whether `Int8Linear(weight)` is faster than fp32 here, for `row_count` input rows."""
    return (
        CPU_HAS_FAST_INT8
        and weight.is_cpu
        and weight.numel() >= MIN_WEIGHT_COUNT
        and weight.numel() * row_count >= MIN_MULTIPLICATION_COUNT
    )


class Int8Linear(nn.Module):
    """Approximates `x @ weight.T + bias`, in fp32. It cannot be trained, copied or saved.

    weight = weight_scales * integers in [-64, 64], with a scale for each output feature
    x = minimums + scales * integers in [0, 255], with a minimum and a scale for each row
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        weight = weight.detach().float()
        self.out_features, self.in_features = weight.shape
        self.bias = None if bias is None else bias.detach().float()
        self.weight_scales = weight.abs().amax(1).clamp_(min=_MIN_SCALE) / _MAX_WEIGHT
        integers = (weight / self.weight_scales[:, None]).round_()
        self.weight_sums = integers.sum(1) * self.weight_scales
        self.zero_points = torch.zeros(self.out_features, dtype=torch.long)
        self.packed_weight = torch.ops.onednn.qlinear_prepack(integers.to(torch.int8), None)

    def forward(self, input: Tensor) -> Tensor:
        x = input.detach().float().reshape(-1, self.in_features)
        shifted = x - (minimums := x.amin(1, keepdim=True))
        scales = shifted.amax(1, keepdim=True).clamp_(min=_MIN_SCALE) / 255
        y = torch.ops.onednn.qlinear_pointwise(
            qx=shifted.div_(scales).round_().to(torch.uint8),
            x_scale=1.0,
            x_zero_point=0,
            qw=self.packed_weight,
            w_scale=self.weight_scales,
            w_zero_point=self.zero_points,
            bias=None,
            output_scale=1.0,
            output_zero_point=0,
            output_dtype=torch.float32,
            post_op_name="none",
            post_op_args=[],
            post_op_algorithm="",
        )
        y.mul_(scales).addcmul_(minimums, self.weight_sums)
        if self.bias is not None:
            y.add_(self.bias)
        return y.view(*input.shape[:-1], self.out_features)


def quantize_linears(module: nn.Module, row_count: int = 256) -> None:
    """Replace, in place, each `Linear` in `module` by an `Int8Linear`, where that is faster.

    `row_count` is the typical number of input rows, such as sentences times beams. Nothing changes
    on a GPU, or on a CPU without fast int8. Subclasses of `Linear` are left as they are.
    """
    for name, layer in list(module.named_modules()):
        if not isinstance(layer, nn.Linear) or type(layer) not in (Linear, nn.Linear):
            continue
        if is_int8_faster(layer.weight, row_count):
            module.set_submodule(name, Int8Linear(layer.weight, layer.bias))
