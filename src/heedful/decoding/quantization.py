"""An int8 copy of a translator, for faster decoding on a CPU."""

from torch import nn

from heedful.transformer.kernels import Linear
from heedful.transformer.kernels.int8 import Int8Linear, is_int8_faster, quantize_linears
from heedful.transformer.kernels.sparse import CPU_HAS_FAST_SPARSE, SparseInputLinear
from heedful.transformer.layers import FeedForward
from heedful.transformer.translator import Translator

TYPICAL_ROW_COUNT = 256  # hypotheses in a batch


def _use_sparse_products(model: Translator) -> None:
    """Skip the zeros after each ReLU. In T5 they are 95%, so that is faster than int8."""
    for layer in list(model.modules()):
        if isinstance(layer, FeedForward) and isinstance(layer.activation, nn.ReLU):
            down = layer.down_projection
            if type(down) is Linear and down.bias is None and down.weight.is_cpu:
                layer.set_submodule("down_projection", SparseInputLinear(down.weight))


def quantize_translator(model: Translator, is_published: bool) -> Translator:
    """Return a copy of `model` that uses int8 for each matrix where that is faster.

    A model that `is_published` has no shortlist, so its output projection is quantized too. It has
    also been trained for long enough that its ReLUs are sparse.
    """
    quantized = model.copy_modules()
    if is_published and CPU_HAS_FAST_SPARSE:
        _use_sparse_products(quantized)
    quantize_linears(quantized, TYPICAL_ROW_COUNT)
    weight, bias = model.output.get_active_parameters()
    if is_published and is_int8_faster(weight, TYPICAL_ROW_COUNT):
        quantized.set_submodule("output", Int8Linear(weight, bias))
    return quantized
