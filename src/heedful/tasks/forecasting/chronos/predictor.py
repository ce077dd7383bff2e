"""Forecasts of many series with a `Chronos2`, in batches of bounded size.

Axes: B batch, V variates, L context length, H horizon, Q quantiles.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from heedful.tasks.forecasting.chronos.inputs import (
    Scaler,
    SeriesInput,
    check_inputs,
    stack_variates,
)
from heedful.tasks.forecasting.chronos.quantiles import (
    QuantileForecast,
    interpolate_quantiles,
    mix_quantiles,
)
from heedful.transformer.chronos import Chronos2, VariateAttention
from heedful.transformer.kernels.int8 import quantize_linears
from heedful.transformer.kernels.sparse import CPU_HAS_FAST_SPARSE, SparseInputLinear
from heedful.transformer.layers import FeedForward
from heedful.transformer.lora import merge_lora

CPU_BATCH_TOKENS = 1024
GPU_BATCH_TOKENS = 32768
PATH_LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)  # continued beyond `max_horizon`


def _copy_for_inference(network: Chronos2) -> Chronos2:
    """Return a faster equivalent of `network` in evaluation mode, which shares its parameters."""
    shared_parameters = {id(x): nn.Parameter(x.detach()) for x in network.parameters()}
    network = deepcopy(network, shared_parameters).eval()
    merge_lora(network)
    uses_sparse_product = CPU_HAS_FAST_SPARSE and network.register_token.is_cpu
    for module in list(network.modules()):
        if isinstance(module, VariateAttention):
            module.fold()
        elif isinstance(module, FeedForward) and uses_sparse_product:
            # The pretrained ReLUs output zero for about 90% of their inputs.
            sparse = SparseInputLinear(module.down_projection.weight)
            module.set_submodule("down_projection", sparse)
    return network


class ChronosPredictor:
    """Forecasts with `network`, on its device. After further training, build a new predictor.

    `network` is not modified. It may be in training mode, and may have LoRA layers. The
    caller's autocast setting is ignored.

    Args:
        network: From `load_chronos`, or fine-tuned.
        fast: Use int8 matrix products, on a CPU where they are faster. Elsewhere it has no effect.
    """

    def __init__(self, network: Chronos2, *, fast: bool = False) -> None:
        self._device = network.register_token.device
        with torch.autocast(self._device.type, enabled=False):
            self._network = _copy_for_inference(network)
        if fast:  # quantizing the first and last blocks too would double the rounding error
            quantize_linears(self._network.blocks[1:-1])

    def predict(
        self,
        inputs: Sequence[SeriesInput],
        horizon: int,
        *,
        context_length: int | None = None,
        on_progress: Callable[[int], object] | None = None,
    ) -> QuantileForecast:
        """Forecast the `horizon` steps after each history, in the order and units of `inputs`.

        Series are forecast independently, and may differ in their lengths and covariates. Time is
        proportional to the number of variates times the context length.

        Args:
            inputs: The series. For a backtest, pass one `SeriesInput` for each origin.
            horizon: The number of steps. Those beyond `Chronos2.max_horizon` cost 9 times more.
            context_length: The number of last steps of each history to read. It defaults to, and
                is limited to, `Chronos2.max_context_length`.
            on_progress: Called after each batch with the number of series in that batch.

        Raises:
            UserError: An array has the wrong length or an infinite value, or a history has no
                observed value in its last `context_length` steps.
        """
        limit, levels = self._network.max_context_length, self._network.quantile_levels
        context_length = limit if context_length is None else min(context_length, limit)
        check_inputs(inputs, horizon, context_length)
        values = np.empty((len(inputs), horizon, len(levels)))
        for indices in self._split_batches(inputs, horizon, context_length):
            context, future = stack_variates([inputs[i] for i in indices], horizon, context_length)
            values[indices] = self._predict_batch(context, future)[:, 0]
            if on_progress:
                on_progress(len(indices))
        return QuantileForecast(levels, values)

    def _split_batches(
        self, inputs: Sequence[SeriesInput], horizon: int, context_length: int
    ) -> Iterator[list[int]]:
        """Yield the indices of series with the same `variate_count` and similar lengths."""
        max_tokens = CPU_BATCH_TOKENS if self._device.type == "cpu" else GPU_BATCH_TOKENS
        shapes = [(x.variate_count, min(len(x.history), context_length)) for x in inputs]
        batch: list[int] = []
        for index in sorted(range(len(inputs)), key=shapes.__getitem__):
            variate_count, length = shapes[index]
            token_count = variate_count * ((length + horizon) // self._network.patch_length + 2)
            is_full = (len(batch) + 1) * token_count > max_tokens
            if batch and (is_full or shapes[batch[0]][0] != variate_count):
                yield batch
                batch = []
            batch.append(index)
        if batch:
            yield batch

    def _predict_batch(self, context: np.ndarray, future: np.ndarray) -> np.ndarray:
        """Map `[B, V, L]` and `[B, V, H]` to `[B, V, H, Q]`, `max_horizon` steps at a time.

        Continuing from the median alone would give intervals that are too narrow. So each of
        `PATH_LEVELS` extends its own copy of the context, and their forecasts are mixed.
        """
        network, levels = self._network, self._network.quantile_levels
        step_count = network.max_horizon
        futures = np.split(future, range(step_count, future.shape[2], step_count), axis=2)
        forecasts = [self._run_network(context, futures[0])]
        paths = np.broadcast_to(context, (len(PATH_LEVELS), *context.shape))
        for previous_future, next_future in pairwise(futures):
            predicted = interpolate_quantiles(forecasts[-1], levels, PATH_LEVELS)
            is_unknown = np.isnan(previous_future)
            steps = np.where(is_unknown, np.moveaxis(predicted, 3, 0), previous_future)
            paths = np.concatenate([paths, steps], 3)[..., -network.max_context_length :]
            path_forecasts = np.stack([self._run_network(x, next_future) for x in paths], 3)
            forecasts.append(mix_quantiles(path_forecasts, PATH_LEVELS, levels))
        return np.concatenate(forecasts, 2)

    @torch.inference_mode()
    def _run_network(self, context: np.ndarray, future: np.ndarray) -> np.ndarray:
        scaler = Scaler.from_context(context)
        scaled = (scaler.transform(x).to(self._device) for x in (context, future))
        with torch.autocast(self._device.type, enabled=False):
            return scaler.invert(self._network(*scaled))
