"""Reads the test predictions that a run saved, with their references or actual values."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

lazy import pandas as pd

from heedful.errors import UserError
from heedful.storage.models import wrap_read_errors
from heedful.storage.runs import CONFIG, Run, read_config
lazy from heedful.data.text.tokenizer import normalize_text
lazy from heedful.tasks.translation.data.config import TextConfig, TextFilesConfig
lazy from heedful.tasks.translation.data.corpus import Corpus
lazy from heedful.tasks.translation.data.source_index import SourceIndex
lazy from heedful.tasks.translation.scores import Scorer

TRANSLATIONS, BACKTEST = "test_translations.txt", "backtest.csv"


class Sentence(NamedTuple):
    source: str
    references: list[str]
    hypothesis: str


@dataclass
class Translations:
    """A run's test pairs and its output for each. It was trained on `seen_sources`."""

    pairs: list[tuple[str, str]]
    outputs: list[str]
    seen_sources: set[str]
    bleu_tokenizer: str

    def group_by_source(self, excluded_sources: Collection[str]) -> list[Sentence]:
        """Return each source once with all its references, as the run's own scores count it."""
        scorer = Scorer.from_pairs(self.pairs, self.bleu_tokenizer)
        sentences = [
            Sentence(source, references, normalize_text(self.outputs[index]))
            for index, references in zip(scorer.output_indices, scorer.references, strict=True)
            if (source := self.pairs[index][0]) not in excluded_sources
        ]
        if not sentences:
            raise UserError("Every test source also occurs in the training data.")
        return sentences


def read_translations(run: Run, trust: bool) -> Translations:
    """Read the saved translations. The test set is read again, so the data must be unchanged."""
    if not (run / TRANSLATIONS).is_file():
        raise UserError(f"{run} has no {TRANSLATIONS}.")
    data = read_config(run / CONFIG, trust).data
    if not isinstance(data, TextConfig):
        raise UserError(f"The test set of {run} comes from data._target_, and is not text.")
    corpus = Corpus.read(data)
    with wrap_read_errors(run / TRANSLATIONS):
        outputs = (run / TRANSLATIONS).read_text(encoding="utf-8").split("\n")[:-1]
    pairs = list(corpus.iterate_pairs("test"))
    is_unchanged = set(corpus.hashes.values()) <= set(run.environment.get("data", {}).values())
    if not is_unchanged or len(pairs) != len(outputs):
        raise UserError(f"The test set has changed since {run} was trained.")
    seen_sources: set[str] = set()
    if isinstance(data, TextFilesConfig):  # a built-in test split is scored whole
        sources = [source for source, _ in pairs]
        seen_sources = set(compress(sources, SourceIndex.load(run.path).contains(sources)))
    return Translations(pairs, outputs, seen_sources, data.bleu_tokenizer or "13a")


def read_backtest(run: Run) -> pd.DataFrame:
    """Read `backtest.csv`. `origin`, `time` and `series` are categorical text, as in the file."""
    if not (run / BACKTEST).is_file():
        raise UserError(f"{run} has no {BACKTEST}. To create one: heedful reproduce {run}")
    text_types = dict.fromkeys(["origin", "time", "series"], "category")
    with wrap_read_errors(run / BACKTEST):
        # A series may be named "NA" or "007".
        frame = pd.read_csv(run / BACKTEST, dtype=text_types, keep_default_na=False, na_values="")
        numbers = ["actual", "forecast", "median", "lower_80", "upper_80"]
        return frame[[*text_types, *numbers]].astype(dict.fromkeys(numbers, float))


def parse_times(texts: pd.Series) -> pd.Series:
    """Convert a text column of `read_backtest` to step numbers, or to local clock times."""
    categories = pd.Series(texts.cat.categories, dtype="str")
    times: pd.Series = pd.to_numeric(categories, errors="coerce")
    if times.isna().any():
        without_offsets = categories.str.replace(r"(Z|[+-]\d\d:\d\d)$", "", regex=True)
        times = pd.to_datetime(without_offsets, format="ISO8601")
    return times.take(texts.cat.codes.to_numpy()).set_axis(texts.index)
