"""Group sentences into batches for decoding, and distribute the batches over threads."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from heedful.tasks.translation.decoding_config import DecodingConfig
from heedful.transformer.kernels import ROW_BLOCK
from heedful.transformer.translator import PAD, Translator

MAX_WORKERS = 4  # more threads would only wait for the global interpreter lock
MAX_LOGITS = 7_500_000  # above 32 MB, the allocator requests new pages at each step
REFERENCE_LENGTH = 40  # tokens; a batch of longer sentences is proportionally smaller


def pad_tokens(sentences: Sequence[list[int]], device: torch.device | None = None) -> Tensor:
    """Return `sentences` as `[batch, longest length]`, padded with PAD."""
    length = max(map(len, sentences))
    return torch.tensor([x + [PAD] * (length - len(x)) for x in sentences], device=device)


def _make_batches(lengths: Sequence[int], max_batch_size: int) -> Iterator[list[int]]:
    order, start = sorted(range(len(lengths)), key=lambda i: -lengths[i]), 0
    while start < len(order):
        length = max(lengths[order[start]], REFERENCE_LENGTH)
        batch_size = max(max_batch_size * REFERENCE_LENGTH // length, 1)
        batch_size -= batch_size % ROW_BLOCK if batch_size > ROW_BLOCK else 0
        yield order[start : start + batch_size]
        start += batch_size


def _compute_max_cpu_hypotheses(network: Translator, config: DecodingConfig) -> int:
    """Return the hypotheses in a CPU batch: fewer if their keys, values or logits are large."""
    if network.parallel:  # each hypothesis has one row for each of its tokens
        return 256
    count = 640 if network.output.in_features < 256 else 320
    return 2 * count if config.fast else min(count, max(MAX_LOGITS // network.output.size, 128))


def decode_in_batches[Result](
    decode: Callable[[list[int]], list[Result]],
    lengths: Sequence[int],
    config: DecodingConfig,
    network: Translator,
) -> list[Result]:
    """Return one result for each sentence, in order.

    `decode` receives the indices of sentences of similar length. The operations of one decoding
    step are too small to parallelise well, so each CPU thread decodes its own batch.
    """
    thread_count, on_cpu = torch.get_num_threads(), network.output.weight.is_cpu
    beam = 1 if config.sample else config.beam
    max_batch_size = 4096 // beam
    if on_cpu:
        max_batch_size = min(_compute_max_cpu_hypotheses(network, config) // beam, 256)
    batches = list(_make_batches(lengths, max_batch_size))
    worker_count = min(thread_count, len(batches), MAX_WORKERS) if on_cpu else 1
    if worker_count < 2:
        batch_results = list(map(decode, batches))
    else:
        try:
            with ThreadPoolExecutor(
                worker_count, "decode", torch.set_num_threads, (thread_count // worker_count,)
            ) as pool:
                batch_results = list(pool.map(decode, batches))
        finally:
            torch.set_num_threads(thread_count)
    results: dict[int, Result] = {}
    for indices, batch_result in zip(batches, batch_results, strict=True):
        results.update(zip(indices, batch_result, strict=True))
    return [results[index] for index in range(len(lengths))]
