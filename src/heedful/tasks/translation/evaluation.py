"""Score a trained translator on pairs whose sources it was not trained on."""

import time
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

from heedful.config.schema import Config
from heedful.data.downloads import hash_file
from heedful.data.text.pairs import Pair
from heedful.errors import UserError
from heedful.storage.runs import CONFIG, Run, read_config
from heedful.tasks.loading import load_translator
from heedful.tasks.translation.config import TranslatorConfig
from heedful.tasks.translation.data.config import TextConfig, TextFilesConfig
from heedful.tasks.translation.data.corpus import Corpus, read_file_pairs
from heedful.tasks.translation.data.source_index import (
    EXACT_PRECISION,
    SourceIndex,
    hash_sources,
)
from heedful.tasks.translation.decoding_config import DecodingConfig
from heedful.tasks.translation.predictor import TranslationPredictor
from heedful.tasks.translation.scores import Scorer, select_bleu_tokenizer

_INCOMPLETE_INDEX_WARNING = (
    "Some training sources of this model are not recorded, and its training data is unavailable. "
    "The scores are too high if these pairs include any."
)


class ScoredTranslations(NamedTuple):
    metrics: dict[str, Any]
    signatures: dict[str, str]  # sacreBLEU's, by metric; empty if no pair was scored
    outputs: list[str]  # one for each pair


def translate_quietly(
    predictor: TranslationPredictor, sources: list[str], **options: Any
) -> list[str]:
    """Translate `sources` without reporting short outputs. `options` are a `DecodingConfig`'s."""
    results = predictor.search(sources, DecodingConfig(**options), warn=False)
    return [best[0].text for best in results]


def score_translations(
    predictor: TranslationPredictor,
    pairs: Sequence[Pair],
    bleu_tokenizer: str,
    seen_sources: SourceIndex | None = None,
    protect_spans: bool = True,
    prefix: str | None = None,
) -> ScoredTranslations:
    """Translate all `pairs`, and score those whose source is not in `seen_sources`."""
    sources = [source for source, _ in pairs]
    start = time.perf_counter()
    outputs = translate_quietly(predictor, sources, protect_spans=protect_spans, prefix=prefix)
    metrics: dict[str, Any] = {"translate/seconds": time.perf_counter() - start}
    rows = list(zip(pairs, outputs, strict=True))
    if seen_sources and (is_seen := seen_sources.contains(sources)).any():
        metrics["test/left_out"] = int(is_seen.sum())
        rows = list(compress(rows, ~is_seen))
    if not rows:
        return ScoredTranslations(metrics, {}, outputs)
    scored_pairs, hypotheses = zip(*rows, strict=True)
    scorer = Scorer.from_pairs(scored_pairs, bleu_tokenizer)
    scores = scorer("test", hypotheses)
    return ScoredTranslations(scores | metrics, scorer.get_signatures(), outputs)


def evaluate(
    run: Path, config: Config, overridden_keys: Collection[str], trust: bool
) -> dict[str, Any]:
    """Score `run` on the files that the overrides name, or else on the test split of `config`."""
    predictor, data = load_translator(run, trust), config.data
    assert isinstance(data, TextConfig) and isinstance(config.model, TranslatorConfig)
    prefix = config.model.prefix if "model.prefix" in overridden_keys else None
    overridden_keys = set(overridden_keys) - {"model.prefix"}  # the others change the data
    dropped: Counter[str] = Counter()
    files = []
    if isinstance(data, TextFilesConfig) and {"data.file", "data.source"} & set(overridden_keys):
        files = data.get_files("train")
        pairs = list(read_file_pairs(data, files, dropped))
    else:
        pairs = _read_test_split(run, data, must_match_run=not overridden_keys)
    result: dict[str, Any] = {"pairs": len(pairs), "left_out": 0, "dropped": dropped.total()}
    # The test split of a built-in data set is scored whole, as published results score it.
    if overridden_keys or isinstance(data, TextFilesConfig):
        index = SourceIndex.load(run)
        if not index.residues and (run / CONFIG).is_file():
            index = _rebuild_source_index(run, files, trust)
        pairs = list(compress(pairs, ~index.contains(source for source, _ in pairs)))
        if not pairs:
            raise UserError(
                f"All {result['pairs']} pairs were left out, because {run} was trained on their "
                "sources. Score it on new sentences: data.file=FILE."
            )
        result |= {"pairs": len(pairs), "left_out": result["pairs"] - len(pairs)}
        if not index.is_complete:
            result |= {"left_out": result["left_out"] or None, "warning": _INCOMPLETE_INDEX_WARNING}
    tokenizer: str | None = data.bleu_tokenizer
    # Runs in formats 1 and 2 saved 13a for Khmer and other scripts that it cannot tokenise.
    is_outdated = tokenizer == "13a" and predictor.metadata.format < 3
    if not tokenizer or (is_outdated and "data.bleu_tokenizer" not in overridden_keys):
        tokenizer = select_bleu_tokenizer(target for _, target in pairs)
    metrics, signatures, _ = score_translations(
        predictor, pairs, tokenizer, None, data.protect_spans, prefix
    )
    return result | metrics | {"signatures": signatures}


def _read_test_split(run: Path, data: TextConfig, must_match_run: bool) -> list[Pair]:
    corpus = Corpus.read(data)
    if must_match_run and not corpus.is_used_by(run):
        raise UserError(
            f"The data has changed since {run} was trained, so its test split is no longer the "
            "same. Name the files to score: data.file=FILE."
        )
    return list(corpus.iterate_pairs("test"))


def _rebuild_source_index(run: Path, files: list[str], trust: bool) -> SourceIndex:
    """Index the training split of a run that has no index, as in formats 1 and 2.

    If `files` have the hashes of the training files, they stand in for them, which may have moved.
    """
    config = read_config(run / CONFIG, trust)
    data = config.data
    assert isinstance(data, TextConfig)
    recorded_hashes = Run(run).environment.get("data", {})
    training_hashes = [value for key, value in recorded_hashes.items() if key.startswith("train/")]
    if isinstance(data, TextFilesConfig) and files and [*map(hash_file, files)] == training_hashes:
        keys = ["file"] if len(files) == 1 else ["source", "target"]
        data = data.model_copy(update=dict(zip(keys, files, strict=True)))
    try:
        corpus = Corpus.read(data)
    except UserError:
        return SourceIndex({}, is_complete=False)
    hashes = hash_sources(source for source, _ in corpus.iterate_pairs("train"))
    index = SourceIndex.build(hashes, EXACT_PRECISION)
    is_fine_tuned = bool(getattr(config.model, "start_from", None))
    index.is_complete = corpus.is_used_by(run) and not is_fine_tuned
    return index
