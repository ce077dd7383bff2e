"""A translator's sections: its best and worst test translations, and its attention."""

from typing import NamedTuple

from sacrebleu import CHRF

from heedful.experiments.html_report.page import Page, to_json_numbers
from heedful.experiments.predictions import read_translations
from heedful.storage.runs import Run
from heedful.tasks.loading import load

_EXAMPLE_COUNT = 10
_MAX_SCORED_SENTENCES = 10_000
_ATTENTION_SENTENCE_BYTES = 50  # about ten English words, or fifteen Chinese characters


class Example(NamedTuple):
    chrf: float
    source: str
    references: list[str]
    hypothesis: str


def add_examples(page: Page, run: Run, trust: bool) -> None:
    """Add the test translations with the highest and lowest chrF. Longer ones win ties."""
    test, chrf = read_translations(run, trust), CHRF()
    sentences = test.group_by_source(test.seen_sources)
    examples = [
        Example(chrf.sentence_score(hypothesis, references).score, source, references, hypothesis)
        for source, references, hypothesis in sentences[:_MAX_SCORED_SENTENCES]
    ]
    examples.sort(key=lambda example: (example.chrf, len(example.source)), reverse=True)
    count = min(_EXAMPLE_COUNT, -(-len(examples) // 2))
    page.variables["examples"] = {"Best": examples[:count], "Worst": examples[count:][::-1][:count]}
    page.variables["example_count"] = len(examples)
    page.variables["attention_sentence"] = min(
        (example.source for example in examples[: -(-len(examples) // 2)]),
        key=lambda source: abs(len(source.encode()) - _ATTENTION_SENTENCE_BYTES),
    )


def add_attention(page: Page, run: Run, trust: bool) -> None:
    """Add every head's attention on the sentence that `add_examples` selected, if it did."""
    if sentence := page.variables.get("attention_sentence"):
        attention = load(run, trust).attention(sentence)
        page.script_data["attention"] = {
            kind: {
                "weights": to_json_numbers(weights.double().round(decimals=2).numpy()),
                "queries": queries,
                "keys": keys,
            }
            for kind, (weights, queries, keys) in attention.items()
        }
        page.variables["has_attention"] = True
