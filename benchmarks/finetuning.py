"""Fine-tune on 2,000 software pairs with the defaults, and score both domains before and after.

Usage:
    finetuning.py train START_FROM RUN [OVERRIDE ...]    time `heedful train`, which writes RUN
    finetuning.py score START_FROM RUN                   greedy BLEU of both models

START_FROM is a `multi30k` run or hf:google-t5/t5-small. HEEDFUL_DATA must hold
localization/{train,dev}.jsonl.gz: the pairs of github.com/salesforce/localization-xml-mt, with one
{"en": ..., "de": ...} on each line.
"""

import json
import os
import sys
from pathlib import Path

from harness import make_scratch_path, print_hardware, time_training

import heedful
from heedful.data.text.lines import read_lines
from heedful.tasks.translation.data.config import Multi30kConfig
from heedful.tasks.translation.data.corpus import Corpus
from heedful.tasks.translation.evaluation import translate_quietly
from heedful.tasks.translation.scores import Scorer


def read_untagged_pairs(split: str, count: int) -> list[tuple[str, str]]:
    lines = read_lines(Path(os.environ["HEEDFUL_DATA"], "localization", f"{split}.jsonl.gz"))
    return [(x["en"], x["de"]) for x in map(json.loads, lines) if "<" not in x["en"]][:count]


def write_pairs(pairs: list[tuple[str, str]]) -> Path:
    path = make_scratch_path().with_suffix(".jsonl")
    path.write_text("".join(json.dumps({"en": x, "de": y}) + "\n" for x, y in pairs))
    return path


def time_finetuning(start_from: str, run: str, *overrides: str) -> None:
    print_hardware()
    result, metrics = time_training(
        "experiment=translate",
        f"data.file={write_pairs(read_untagged_pairs('train', 2000))}",
        f"model.start_from={start_from}",
        f"hydra.run.dir={run}",
        *overrides,
    )
    print(f"The command took {result.seconds:.0f} s and {result.megabytes:.0f} MB.")
    for key, value in metrics.items():
        if "bleu" in key or "seconds" in key:
            print(f"{key}: {value:.1f}")


def score_models(start_from: str, run: str) -> None:
    is_published = start_from.startswith("hf:")  # so it decodes slowly
    software_pairs = read_untagged_pairs("dev", 200 if is_published else 1000)
    captions = list(Corpus.read(Multi30kConfig()).iterate_pairs("test"))[
        : 500 if is_published else None
    ]
    for name in (start_from, run):
        model = heedful.load(name)
        for label, pairs, protect_spans in (
            ("software", software_pairs, True),
            ("software, without span protection", software_pairs, False),
            ("Multi30k", captions, True),
        ):
            sources = [source for source, _ in pairs]
            outputs = translate_quietly(model, sources, beam=1, protect_spans=protect_spans)
            bleu = Scorer.from_pairs(pairs, "13a")("test", outputs)["test/bleu"]
            print(f"{name}, {label}: BLEU {bleu:.1f}", flush=True)


if __name__ == "__main__":
    {"train": time_finetuning, "score": score_models}[sys.argv[1]](*sys.argv[2:])
