"""A CPU stand-in for `GraphRecorder`, with the restrictions of a CUDA graph.

A replay repeats the recorded operators on the same tensors, so any Python value is frozen.
"""

from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten


def list_tensors(values):
    return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor)]


class OperatorLog(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        assert operator.overloadpacket not in (aten._local_scalar_dense, aten.nonzero), operator
        assert operator.overloadpacket != aten.lift_fresh or not args[0].dim(), "copy from the host"
        names = [argument.name for argument in operator._schema.arguments]
        values = dict(zip(names, args, strict=False)) | kwargs
        for argument in operator._schema.arguments:
            if argument.alias_info and argument.alias_info.is_write:
                self.overwritten += [(x, x.clone()) for x in list_tensors(values[argument.name])]
        result = operator(*args, **kwargs)
        if not operator.is_view:
            self.calls.append((operator, args, kwargs, result))
        return result


class SimulatedRecorder:
    replay_count = 0

    def __init__(self, device):
        pass

    def has_free_memory(self):
        return True

    def warm_up(self, function):
        return function()

    def record(self, function):
        # The CPU's attention kernel for short sequences reads its mask on the host.
        fused_attention = patch("heedful.transformer.kernels.attention.MAX_SHORT_LENGTH", 0)
        with fused_attention, torch.random.fork_rng([]), OperatorLog() as log:
            result = function()
        for tensor, value in reversed(log.overwritten):  # recording runs no kernel
            tensor.data.copy_(value)

        @torch.no_grad()
        def replay_graph():
            SimulatedRecorder.replay_count += 1
            for operator, args, kwargs, outputs in log.calls:
                values = list_tensors(operator(*args, **kwargs))
                for output, value in zip(list_tensors(outputs), values, strict=True):
                    if output.data_ptr() != value.data_ptr():
                        output.data.copy_(value)
            return result

        return replay_graph
