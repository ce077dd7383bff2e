"""BLEU, chrF and exact match."""

from collections.abc import Iterable, Sequence
from itertools import islice, zip_longest

import regex
from sacrebleu import BLEU, CHRF

from heedful.data.text.tokenizer import normalize_text

_HAN = regex.compile(r"\p{Han}")
# Scripts without spaces between words. Line_Break=SA covers Thai, Lao, Khmer, Burmese and Tai.
_UNSPACED = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}\p{Tibetan}\p{Yi}\p{Javanese}\p{Balinese}]"
)


def select_bleu_tokenizer(references: Iterable[str]) -> str:
    """Return the name of the sacreBLEU tokenizer that fits the script of `references`."""
    text = "".join(islice(references, 1000))
    unspaced_count = len(_UNSPACED.findall(text))
    if unspaced_count < 0.1 * len(text):
        return "13a"
    return "zh" if len(_HAN.findall(text)) > 0.9 * unspaced_count else "char"


class Scorer:
    """Scores outputs with sacreBLEU. The statistics of the references are computed once.

    Args:
        references: One reference translation for each pair.
        tokenizer: The name of a sacreBLEU tokenizer.
        sources: The source of each pair. Pairs with the same source are scored as one output
            with several references. Without `sources`, each pair is scored separately.
    """

    def __init__(
        self, references: Sequence[str], tokenizer: str, sources: Sequence[str] | None = None
    ) -> None:
        self.pair_count = len(references)
        groups: dict[object, list[int]] = {}
        for index, key in enumerate(sources or range(len(references))):
            groups.setdefault(key, []).append(index)
        self.output_indices = [indices[0] for indices in groups.values()]
        self.references = [
            list(dict.fromkeys(normalize_text(references[index]) for index in indices))
            for indices in groups.values()
        ]
        # sacreBLEU takes one stream for each reference, with None where a source has fewer.
        streams = list(zip_longest(*self.references))
        self.bleu = BLEU(tokenize=tokenizer, force=True, references=streams)
        self.chrf = CHRF(references=streams)

    @classmethod
    def from_pairs(cls, pairs: Sequence[tuple[str, str]], tokenizer: str) -> Scorer:
        """Return a scorer for (source, reference) pairs."""
        sources, references = zip(*pairs, strict=True)
        return cls(references, tokenizer, sources)

    def __call__(self, split: str, outputs: Sequence[str]) -> dict[str, float]:
        """Return the metrics of `outputs`, one for each pair, with the prefix `split`."""
        outputs = [normalize_text(outputs[index]) for index in self.output_indices]
        match_count = sum(
            output in references
            for output, references in zip(outputs, self.references, strict=True)
        )
        return {
            f"{split}/bleu": self.bleu.corpus_score(outputs, None).score,
            f"{split}/chrf": self.chrf.corpus_score(outputs, None).score,
            f"{split}/exact_match": match_count / len(outputs),
        }

    def get_signatures(self) -> dict[str, str]:
        """Return sacreBLEU's description of each metric's settings."""
        return {"bleu": str(self.bleu.get_signature()), "chrf": str(self.chrf.get_signature())}
