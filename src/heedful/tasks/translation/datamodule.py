"""The LightningDataModule of translation: a corpus, its tokenizer and its batches."""

import copy
from collections import Counter
from typing import Any, Self

import numpy as np
from torch.utils.data import DataLoader, DistributedSampler

from heedful.config.schema import Config
from heedful.console import log
from heedful.data.downloads import hash_file
from heedful.errors import UserError
from heedful.imports import find_import_paths
from heedful.storage.hub import fetch_pretrained, is_pretrained
from heedful.storage.models import find_model
from heedful.tasks.loading import load_translator
from heedful.tasks.translation.config import TranslatorConfig
from heedful.tasks.translation.data.batches import TokenPairs
from heedful.tasks.translation.data.config import TextConfig
from heedful.tasks.translation.data.corpus import Corpus
from heedful.tasks.translation.data.replay import (
    ReplayMixture,
    compute_target_overlap,
    generate_corpus,
    read_earlier_corpora,
    read_replay_file,
)
from heedful.tasks.translation.data.subword_dropout import SubwordDropout
from heedful.tasks.translation.data.vectors import read_vectors
from heedful.tasks.translation.defaults import set_corpus_defaults
from heedful.tasks.translation.finetuning import inherit_architecture, inherit_settings
from heedful.tasks.translation.predictor import TranslationPredictor
from heedful.tasks.translation.pretrained.prefixes import select_prefix
from heedful.tasks.translation.scores import select_bleu_tokenizer
from heedful.tasks.translation.vocabulary_extension import extend_tokenizer
from heedful.training.datamodule import BaseDataModule
from heedful.training.loaders import TrainingLoader
from heedful.transformer.translator import UNKNOWN

TEST_BATCH_SIZE = 64
DEFAULT_REPLAY = 0.5
MIN_TARGET_OVERLAP = 0.2  # of words; below it, replay would mix two target languages
EXTENSION_SAMPLE_SIZE = 50_000  # pairs
PREFIX_SAMPLE_SIZE = 8


class TranslationDataModule(BaseDataModule):
    """Training and validation batches are packed tokens. Test batches are text pairs.

    A subclass may override `read_corpus`.
    """

    train_examples: TokenPairs

    @property
    def model_config(self) -> TranslatorConfig:
        assert isinstance(self.config.model, TranslatorConfig)
        return self.config.model

    @property
    def data_config(self) -> TextConfig:
        assert isinstance(self.config.data, TextConfig)
        return self.config.data

    @property
    def earlier_runs(self) -> list[str]:
        """The runs whose training data also reaches this model."""
        runs = (self.model_config.start_from, self.model_config.distill_from)
        return [run for run in runs if run and run != "auto"]

    @property
    def is_pretrained(self) -> bool:
        """Whether the initial model is a published one, or descends from one."""
        return bool(self.initial_model and self.initial_model.metadata.pretrained_model)

    def read_corpus(self) -> Corpus:
        """Read and split the pairs. The result is cached on disk."""
        return Corpus.read(self.data_config)

    def prepare_data(self) -> None:
        """Download and cache the corpus, once for all the ranks of a node."""
        if not self.is_loaded:
            self.read_corpus()

    def load_data(self) -> None:
        model, data = self.model_config, self.data_config
        self.corpus = corpus = self.read_corpus()
        self.hashes = dict(corpus.hashes)
        self.initial_model = self._load_model("start_from")
        self.teacher = None if model.distill_from == "auto" else self._load_model("distill_from")
        if self.teacher and self.teacher.network.parallel:
            raise UserError("model.distill_from needs a run with model.decoder=stepwise.")
        if self.initial_model:
            self._inherit_from(self.initial_model)
        else:
            self.tokenizer = corpus.train_tokenizer(data, model.output_vocabulary == "targets")
            is_fixed = data.kind in ("reverse", "random_tokens")
            data.set_defaults(
                vocabulary_size=len(self.tokenizer)
                if is_fixed
                else corpus.compute_vocabulary_size()
            )
        self.vectors = self._read_vectors()
        train_examples = self._tokenize(corpus, "train")
        set_corpus_defaults(self.config, train_examples, self.is_pretrained)
        self.earlier_corpora: list[tuple[Corpus, TextConfig]] = []
        self.replay_examples = self._load_replay_examples()
        self._set_train_examples(train_examples)
        self.validation_examples = self._tokenize(corpus, "validation")
        self.validation_pairs = list(corpus.iterate_pairs("validation"))
        references = (target for _, target in self.validation_pairs)
        data.set_defaults(bleu_tokenizer=select_bleu_tokenizer(references))
        self.summary = self._summarize()

    def derive(self, config: Config, corpus: Corpus) -> Self:
        """Return a copy that trains the model of `config` on `corpus`, with the same tokenizer."""
        derived = copy.copy(self)
        derived.config = config
        derived._set_train_examples(derived._tokenize(corpus, "train"))
        return derived

    def train_dataloader(self) -> TrainingLoader:
        if not self.replay_examples:
            return super().train_dataloader()
        share = self.model_config.replay or 0
        mixture = ReplayMixture(self.train_examples, self.replay_examples, share)
        return TrainingLoader(mixture, self.config.seed, self.trainer)

    def test_dataloader(self) -> DataLoader[Any]:
        return _build_text_loader(list(self.corpus.iterate_pairs("test")))

    def predict_dataloader(self) -> DataLoader[Any]:
        return _build_text_loader([source for source, _ in self.corpus.iterate_pairs("test")])

    def _load_model(self, key: str) -> TranslationPredictor | None:
        if not (run := getattr(self.model_config, key)):
            return None
        if is_pretrained(run):
            pretrained = fetch_pretrained(run)
            run, paths = pretrained.name, pretrained.weight_files
            setattr(self.model_config, key, run)  # with its revision
        else:
            paths = [find_model(run) / "weights.safetensors"]
        self.hashes[f"model.{key}"] = "".join(map(hash_file, paths))
        return load_translator(run, trust=find_import_paths(self.model_config.model_dump()))

    def _inherit_from(self, initial_model: TranslationPredictor) -> None:
        model, corpus = self.model_config, self.corpus
        if is_pretrained(str(model.start_from)) and model.prefix is None:
            model.prefix = select_prefix(initial_model, corpus.sample_pairs(PREFIX_SAMPLE_SIZE))
        inherit_architecture(model, initial_model.metadata.network)
        inherit_settings(model, initial_model.metadata)
        self.tokenizer = initial_model.tokenizer
        if model.extend_vocabulary and self.config.trainer.max_steps != 0:
            alphabet = corpus.read_alphabet() + (model.prefix or "")
            pairs = corpus.sample_pairs(EXTENSION_SAMPLE_SIZE)
            self.tokenizer = extend_tokenizer(self.tokenizer, alphabet, pairs)

    def _load_replay_examples(self) -> list[TokenPairs]:
        """Find the data that preserves the initial model's skill, and resolve `model.replay`."""
        model, initial_model = self.model_config, self.initial_model
        if not (initial_model and model.start_from):
            return []
        if model.replay_file:
            self.earlier_corpora = [read_replay_file(model.replay_file)]
        else:
            self.earlier_corpora = read_earlier_corpora(model.start_from)
        corpora = [x for x, _ in self.earlier_corpora if x.directory != self.corpus.directory]
        generates_pairs = not (self.earlier_corpora or self.is_pretrained)
        is_default = model.replay is None and not model.replay_file
        model.set_defaults(replay=DEFAULT_REPLAY if corpora or generates_pairs else 0.0)
        if not model.replay or self.config.trainer.max_steps == 0:
            return []
        if not self.earlier_corpora:
            log.warning(
                f"The training data of {model.start_from} is not available, so its own outputs are "
                "replayed. Real pairs preserve more of its skill: set model.replay_file=FILE."
            )
            corpora = [generate_corpus(initial_model, self.config.trainer.max_steps)]
        if is_default and all(
            compute_target_overlap(self.corpus, x) < MIN_TARGET_OVERLAP for x in corpora
        ):
            log.warning(
                "The new targets seem to be in another language, so the earlier data is not "
                f"replayed. To replay it, set model.replay={DEFAULT_REPLAY}."
            )
            model.replay = 0.0
            return []
        for index, corpus in enumerate(corpora):
            self.hashes |= {f"replay/{index}/{key}": x for key, x in corpus.hashes.items()}
        return [
            self._tokenize(corpus, "train", initial_model.metadata.prefix) for corpus in corpora
        ]

    def _read_vectors(self) -> dict[int, np.ndarray]:
        model = self.model_config
        if not model.vectors:
            return {}
        self.hashes["model.vectors"] = hash_file(model.vectors)
        vectors = read_vectors(model.vectors, self.tokenizer)
        width = len(next(iter(vectors.values())))
        if width % model.heads == 0:
            model.set_defaults(width=width)
        return vectors

    def _tokenize(self, corpus: Corpus, split: str, prefix: str | None = None) -> TokenPairs:
        max_length = self.data_config.max_length
        if self.model_config.positions == "learned":
            max_length = min(max_length, self.model_config.max_length - 1)
        prefix = self.model_config.prefix if prefix is None else prefix
        prefix_tokens = self.tokenizer.encode_prefix(prefix or "")
        examples = TokenPairs(corpus, split, self.tokenizer, max_length, prefix_tokens)
        if not len(examples.kept_indices):
            raise UserError(
                f"Every {split} pair is longer than {max_length} tokens. Raise data.max_length."
            )
        return examples

    def _set_train_examples(self, examples: TokenPairs) -> None:
        model, data = self.model_config, self.data_config
        examples.batch_size = data.batch_size
        examples.batch_tokens = data.batch_tokens or examples.batch_tokens
        self.train_examples, self.output_size = examples, self._compute_output_size(examples)
        if rate := model.subword_dropout:
            # A parallel decoder's positions cannot agree on a segmentation, so targets keep theirs.
            sizes = [len(self.tokenizer), self.output_size][
                : 1 if model.decoder == "parallel" else 2
            ]
            examples.subword_dropouts = [
                SubwordDropout(self.tokenizer, rate, size, examples.max_tokens) for size in sizes
            ]

    def _compute_output_size(self, examples: TokenPairs) -> int:
        """Return how many tokens the model scores. A multiple of 64 suits the matrix products."""
        if self.model_config.output_vocabulary == "all":
            return len(self.tokenizer)
        used_count = max(int(x.target.tokens.max()) for x in (examples, *self.replay_examples)) + 1
        initial_size = self.initial_model.network.output.size if self.initial_model else 0
        return min(max(used_count + -used_count % 64, initial_size), len(self.tokenizer))

    def _summarize(self) -> dict[str, Any]:
        statistics, examples = self.corpus.statistics, self.train_examples
        reasons = Counter(statistics["dropped"]) + Counter(
            {"longer than data.max_length": examples.too_long_count}
        )
        splits = {
            "train": len(examples.kept_indices),
            "validation": statistics["validation"],
            "test": statistics["test"],
        }
        source, target = next(self.corpus.iterate_pairs("train"))
        summary = {
            "pairs": sum(splits.values()),
            "dropped": reasons.total(),
            "dropped_because": dict(reasons),
            **splits,
            "held_out_sources_also_in_train": statistics["leaked_count"],
            "first_source": source[:200],
            "first_target": target[:200],
            "vocabulary": len(self.tokenizer),
        }
        if self.initial_model:
            sides = (examples.source.tokens, examples.target.tokens)
            summary["unknown_tokens"] = sum(int((side == UNKNOWN).sum()) for side in sides)
            summary["new_tokens"] = len(self.tokenizer) - len(self.initial_model.tokenizer)
            summary["replayed_pairs"] = sum(len(x.kept_indices) for x in self.replay_examples)
            summary["prefix"] = self.model_config.prefix
        if self.vectors:
            summary["vectors_coverage"] = round(len(self.vectors) / len(self.tokenizer), 4)
        return {
            key: value for key, value in summary.items() if value or key in ("pairs", "dropped")
        }


def _build_text_loader(items: Any) -> DataLoader[Any]:
    """Return a loader of lists of `items`. Every rank gets all of them, in order."""
    sampler = DistributedSampler[Any](items, num_replicas=1, rank=0, shuffle=False)
    return DataLoader(items, batch_size=TEST_BATCH_SIZE, sampler=sampler, collate_fn=list)
