"""Span protection: the spans that reach the output, and the time that it adds.

Usage:
    spans.py count RUN       count tags, numbers and glossary terms, with and without protection
    spans.py overhead RUN    time protection on Multi30k's test split, which has few spans

For `count`, HEEDFUL_DATA must hold localization/dev.jsonl.gz (see finetuning.py), and
tico19/all.en-zh.tmx and tico19/g_en_zh-CN.csv from tico-19.github.io.
"""

import json
import os
import re
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any
from unittest import mock

from lxml import etree

import heedful
from heedful.data.text.lines import read_lines
from heedful.data.text.pairs import read_pairs
from heedful.data.text.tokenizer import normalize_text
from heedful.tasks.translation.data.config import Multi30kConfig
from heedful.tasks.translation.data.corpus import Corpus
from heedful.tasks.translation.evaluation import translate_quietly
from heedful.tasks.translation.scores import Scorer
from heedful.tasks.translation.spans.glossary import Glossary

data_directory = Path(os.environ["HEEDFUL_DATA"])
model = heedful.load(sys.argv[2])


def has_all_matches(pattern: str, source: str, output: str) -> bool:
    return Counter(re.findall(pattern, source)) <= Counter(re.findall(pattern, output))


def is_well_formed(text: str) -> bool:
    try:
        etree.fromstring(f"<line>{text}</line>")
    except etree.XMLSyntaxError:
        return False
    return True


def count_spans() -> None:
    lines = read_lines(data_directory / "localization" / "dev.jsonl.gz")
    sources = [json.loads(line)["en"] for line in lines]
    for protect_spans in (False, True):
        start = time.process_time()
        outputs = translate_quietly(model, sources, protect_spans=protect_spans, beam=1)
        print(f"protect_spans={protect_spans}: {time.process_time() - start:.0f} CPU seconds")
        for name, pattern in {
            "tags": r"<[^<>]+>",
            "numbers": r"\d+",
            "braces": r"\{[^{}]*\}",
        }.items():
            pairs = [(x, y) for x, y in zip(sources, outputs, strict=True) if re.search(pattern, x)]
            failures = [
                (x, y)
                for x, y in pairs
                if not has_all_matches(pattern, x, y) or (name == "tags" and not is_well_formed(y))
            ]
            print(f"  lines with all their {name}: {len(pairs) - len(failures)} of {len(pairs)}")
            for source, output in failures[:8] if protect_spans else ():
                print(f"    {source}\n    -> {output}")

    glossary = Glossary.load(data_directory / "tico19" / "g_en_zh-CN.csv")
    pairs = list(read_pairs([str(data_directory / "tico19" / "all.en-zh.tmx")], Counter()))
    terms = {x: [*glossary.find_terms(normalize_text(x))] for x, _ in pairs}
    sources = [source for source, matches in terms.items() if matches]
    outputs = translate_quietly(model, sources, glossary=glossary, beam=1)
    is_used = [
        any(translation.casefold() in output.casefold() for translation in term.translations)
        for source, output in zip(sources, outputs, strict=True)
        for *_, term in terms[source]
    ]
    print(f"Glossary terms used: {sum(is_used)} of {len(is_used)}")


def measure_overhead() -> None:
    captions = list(Corpus.read(Multi30kConfig()).iterate_pairs("test"))
    sources, scorer = [source for source, _ in captions], Scorer.from_pairs(captions, "13a")
    for protect_spans in (False, True):
        outputs = translate_quietly(model, sources, protect_spans=protect_spans)
        bleu = scorer("test", outputs)["test/bleu"]
        print(f"Multi30k, protect_spans={protect_spans}: BLEU {bleu:.1f}")

    # The first pass decodes every sentence once, as translation without protection does. Timing
    # it inside the same call keeps the ratio stable on a machine whose speed varies.
    translate_sentences, pass_seconds = model._translate_sentences, []

    def time_pass(*arguments: Any) -> Any:
        start = time.process_time()
        results = translate_sentences(*arguments)
        pass_seconds.append(time.process_time() - start)
        return results

    with mock.patch.object(model, "_translate_sentences", time_pass):
        for _ in range(3):
            pass_seconds.clear()
            start = time.process_time()
            translate_quietly(model, sources)
            seconds, (first_seconds, *retry_seconds) = time.process_time() - start, pass_seconds
            print(
                f"First pass: {first_seconds:.1f} s, "
                f"protection: +{seconds / first_seconds - 1:.1%}, "
                f"retries: +{sum(retry_seconds) / first_seconds:.1%}."
            )


{"count": count_spans, "overhead": measure_overhead}[sys.argv[1]]()
