"""The parallel decoder beside a stepwise one: BLEU, and time for one sentence and for a test set.

python benchmarks/parallel.py STEPWISE_RUN PARALLEL_RUN

The runs must have the same data.
"""

import sys
import time
from functools import partial
from pathlib import Path

import torch
from harness import format_spread, print_hardware

import heedful
from heedful.storage.runs import read_config
from heedful.tasks.translation.data.corpus import Corpus
from heedful.tasks.translation.scores import Scorer

stepwise, parallel = map(heedful.load, sys.argv[1:])
data = read_config(Path(sys.argv[1], "config.yaml"), trust=False).data
sources, references = zip(*Corpus.read(data).iterate_pairs("test"), strict=True)
scorer = Scorer(references, data.bleu_tokenizer)
contenders = {
    "stepwise, greedy": partial(stepwise.translate, beam=1),
    "stepwise, beam 5": stepwise.translate,
    "parallel, one pass": partial(parallel.translate, beam=1, rounds=1),
    "parallel, defaults": parallel.translate,
    "parallel, fast": partial(parallel.translate, fast=True),
}


def time_batches(translate, batches) -> float:
    start = time.perf_counter()
    for batch in batches:
        translate(batch)
    return time.perf_counter() - start


print_hardware(torch.get_num_threads())
bleu = {name: scorer("test", run(sources))["test/bleu"] for name, run in contenders.items()}
rounds = [
    {
        name: [time_batches(run, x) for x in (sources[:100], [sources])]
        for name, run in contenders.items()
    }
    for _ in range(3)
]
print(f"{'':20}{'BLEU':7}{'speed over greedy: alone':26}all at once")
for name in contenders:
    ratios = ([r["stepwise, greedy"][i] / r[name][i] for r in rounds] for i in (0, 1))
    print(f"{name:20}{bleu[name]:<7.2f}" + "".join(f"{format_spread(x):26}" for x in ratios))
