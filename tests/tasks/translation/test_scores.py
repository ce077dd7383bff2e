"""BLEU, chrF and exact match."""

import pytest
import sacrebleu

from heedful.tasks.translation.scores import Scorer, select_bleu_tokenizer


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("A dog runs home.", "13a"),
        ("राम आम खरीदता है ।", "13a"),
        ("我叫Tom。", "zh"),
        ("これは犬です", "char"),
        ("ฉันซื้อข้าว", "char"),
        ("ខ្ញុំទិញបាយ។", "char"),
        ("သူလာတယ်။", "char"),
        ("ང་འགྲོ་གི་ཡིན།", "char"),
    ],
)
def test_bleu_tokenizer_fits_the_script(reference, expected):
    assert select_bleu_tokenizer([reference]) == expected
    assert Scorer([reference], expected)("test", [reference])["test/bleu"] == pytest.approx(100)


def test_translations_of_one_source_are_references_of_one_output():
    references = ["the cat sat down here", "it is raining hard today", "a cat took a seat"]
    scorer = Scorer(references, "13a", sources=["x", "y", "x"])
    perfect = scorer("val", [references[2], references[1], references[2]])
    assert perfect == pytest.approx({"val/bleu": 100, "val/chrf": 100, "val/exact_match": 1})
    outputs = ["a cat sat down here", "it is raining today"]
    expected = sacrebleu.corpus_bleu(outputs, [references[:2], [references[2], None]])
    assert scorer("val", [*outputs, outputs[0]])["val/bleu"] == pytest.approx(expected.score)
