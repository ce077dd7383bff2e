"""Plain training loops for training.py. Each prints its target tokens a second.

python benchmarks/loops.py {random,sorted,bare,products} STEPS [OVERRIDE ...]

`random` and `sorted` train `nn.Transformer`, as a tutorial would and on batches sorted by length.
`bare` is our own step without Lightning. `products` does nothing but that step's matrix products.
"""

import sys
import time
from collections.abc import Callable
from itertools import chain, count, islice

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import heedful
from heedful.system.devices import count_cores, select_accelerator
from heedful.system.memory import reuse_freed_memory
from heedful.training.optimizers import build_optimizer
from heedful.transformer.positions import Sinusoidal
from heedful.transformer.translator import PAD, START

Step = Callable[[np.ndarray], None]


class Workload:
    """The module, the data and the config of a list of overrides."""

    def __init__(self, overrides: list[str]) -> None:
        self.module, self.data = heedful.instantiate(*overrides)
        self.config = config = self.data.config
        self.device = select_accelerator(config)
        mixed = config.trainer.precision != "32-true"
        self.autocast = torch.autocast(self.device, torch.bfloat16, enabled=mixed)

    @reuse_freed_memory()
    def measure_rate(self, kind: str, steps: int, warm_up: int = 0) -> float:
        torch.set_num_threads(self.config.threads or count_cores())
        pairs, random = self.data.train_examples, np.random.default_rng(0)
        mean_batch_size = round(pairs.batch_tokens / pairs.target.lengths.mean())
        pairs.batch_size = mean_batch_size if kind == "random" else None
        epochs = chain.from_iterable(pairs.make_batches(random) for _ in count())
        batches = list(islice(epochs, steps))
        step = {"bare": build_bare_step, "products": build_products_step}.get(
            kind, build_reference_step
        )(self)
        synchronize = torch.get_device_module(self.device).synchronize
        for indices in batches[:warm_up]:
            step(indices)
        synchronize()
        start = time.perf_counter()
        for indices in batches:
            step(indices)
        synchronize()
        return sum(map(pairs.count_targets, batches)) / (time.perf_counter() - start)


def build_reference_step(workload: Workload) -> Step:
    data, pairs, model, device = (
        workload.data,
        workload.data.train_examples,
        workload.config.model,
        workload.device,
    )
    embedding = nn.Embedding(len(data.tokenizer), model.width, device=device)
    nn.init.normal_(embedding.weight, std=model.width**-0.5)
    shape = (
        model.width,
        model.heads,
        model.encoder_layers,
        model.decoder_layers,
        model.feedforward,
    )
    network = nn.Transformer(
        *shape, model.dropout, batch_first=True, norm_first=True, device=device
    )
    positions = Sinusoidal(model.width)(torch.arange(256, device=device))
    optimizer = torch.optim.Adam([embedding.weight, *network.parameters()], fused=True)

    def step(indices: np.ndarray) -> None:
        source, labels = (
            x.get_padded(indices).to(device, non_blocking=True)
            for x in (pairs.source, pairs.target)
        )
        target = F.pad(labels[:, :-1], (1, 0), value=START)
        with workload.autocast:
            hidden = network(
                *(
                    embedding(x) * model.width**0.5 + positions[: x.size(1)]
                    for x in (source, target)
                ),
                tgt_mask=nn.Transformer.generate_square_subsequent_mask(target.size(1), device),
                tgt_is_causal=True,
                src_key_padding_mask=source == PAD,
                memory_key_padding_mask=source == PAD,
            )
            logits = F.linear(hidden, embedding.weight).flatten(0, 1)
            loss = F.cross_entropy(logits, labels.flatten(), ignore_index=PAD, label_smoothing=0.1)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def build_bare_step(workload: Workload) -> Step:
    pairs, device = workload.data.train_examples, workload.device
    module = workload.module.to(device)
    optimizer = build_optimizer(module, workload.config.optimizer)

    def step(indices: np.ndarray) -> None:
        batch = module.transfer_batch_to_device(pairs.collate(indices), torch.device(device), 0)
        with workload.autocast:
            loss = module.compute_loss(batch) / pairs.count_targets(indices)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def build_products_step(workload: Workload) -> Step:
    pairs = workload.data.train_examples
    network = workload.module.network
    weights = {n: m.weight.detach() for n, m in network.named_modules() if isinstance(m, nn.Linear)}
    weights["output"] = network.output.get_active_parameters()[0].detach()
    rows = {n: torch.randn(3 * pairs.batch_tokens, n) for w in weights.values() for n in w.shape}

    def step(indices: np.ndarray) -> None:
        for name, weight in weights.items():
            reads_source = name.startswith("encoder") or name.endswith(".key_value")
            tokens = (pairs.source if reads_source else pairs.target).lengths[indices].sum()
            gradient, x = (rows[n][:tokens] for n in weight.shape)
            torch.mm(x, weight.T), torch.mm(gradient, weight), torch.mm(gradient.T, x)

    return step


if __name__ == "__main__":
    kind, steps, *overrides = sys.argv[1:]
    # The command's own figure includes its first step, and so must `bare`'s.
    print(Workload(overrides).measure_rate(kind, int(steps), warm_up=kind != "bare"))
