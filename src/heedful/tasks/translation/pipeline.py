"""A translation job: train the teacher if there is one, train the model, test it and save it."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import LightningModule

from heedful.config.schema import Config
from heedful.console import log
from heedful.files import write_json, write_text
from heedful.tasks.networks import (
    check_network,
    count_parameters,
    estimate_activation_bytes,
)
from heedful.tasks.translation import time_budget
from heedful.tasks.translation.data.config import TextFilesConfig
from heedful.tasks.translation.data.source_index import build_source_indices
from heedful.tasks.translation.datamodule import TranslationDataModule
from heedful.tasks.translation.evaluation import score_translations, translate_quietly
from heedful.tasks.translation.initialization import add_corpus_statistics, build_initial_predictor
from heedful.tasks.translation.module import TranslationModule
from heedful.tasks.translation.predictor import TranslationPredictor
from heedful.tasks.translation.scores import select_bleu_tokenizer
from heedful.training.factories import build_subclass
from heedful.training.job import Job
from heedful.training.memory import check_memory
from heedful.training.pipeline import Pipeline
from heedful.training.seeding import use_seed
from heedful.transformer.lora import add_lora, merge_lora
from heedful.transformer.translator import UNKNOWN, Translator


class TranslationPipeline(Pipeline):
    module_class = TranslationModule
    datamodule: TranslationDataModule

    def __init__(self, config: Config) -> None:
        self.datamodule = datamodule = build_subclass(
            TranslationDataModule, config.data, "data", config
        )
        datamodule.setup()
        self.config, self.summary = datamodule.config, datamodule.summary
        self.hashes = datamodule.hashes
        check_network(datamodule.model_config.get_network_options())
        check_memory(self.config, *self._estimate_size())

    def _estimate_size(self) -> tuple[int, int]:
        """Return the parameter count, and the activation bytes of a batch of the longest pairs."""
        model, examples = self.datamodule.model_config, self.datamodule.train_examples
        lengths = np.maximum(examples.source.lengths, examples.target.lengths)[
            examples.kept_indices
        ]
        token_count = examples.batch_tokens
        if examples.batch_size:
            token_count = int(examples.batch_size * lengths.mean())
        token_count = min(token_count, int(lengths.sum())) * (2 if model.consistency else 1)
        options, vocabulary_size = model.get_network_options(), len(self.datamodule.tokenizer)
        return (
            count_parameters(Translator, options, vocabulary_size=vocabulary_size),
            estimate_activation_bytes(options, token_count, int(lengths.max()), vocabulary_size),
        )

    def build_module(
        self, datamodule: TranslationDataModule | None = None, stage: str | None = None
    ) -> TranslationModule:
        datamodule = datamodule or self.datamodule
        config, pairs = datamodule.config, datamodule.validation_pairs
        with use_seed(config.seed, stage):
            predictor = build_initial_predictor(datamodule)
            module = build_subclass(
                TranslationModule, config.module, "module", config, predictor, pairs
            )
            if rank := datamodule.model_config.lora_rank:
                add_lora(module.network, rank)
        add_corpus_statistics(predictor, datamodule)
        if rank and datamodule.initial_model:
            old_size = len(datamodule.initial_model.tokenizer)
            if len(datamodule.tokenizer) > old_size:  # only the new tokens' embeddings train
                module.network.embedding.requires_grad_(True)
                module.freeze_embeddings(list(range(old_size)))
        if datamodule.model_config.freeze_vectors:
            module.freeze_embeddings(list(datamodule.vectors))
        return module

    def fit_to_max_time(self, config: Config) -> Pipeline:
        if not time_budget.is_sized_by_time(config):
            return self
        return type(self)(time_budget.fit_to_max_time(config, self.datamodule, self.build_module))

    def _fit(
        self,
        job: Job,
        datamodule: TranslationDataModule,
        stage: str | None = None,
        steps: int | None = None,
    ) -> TranslationModule:
        module = self.build_module(datamodule, stage)
        job.fit(module, datamodule, stage, steps)
        if datamodule.model_config.lora_rank:
            merge_lora(module.network)
        return module

    def save_snapshot(self, module: LightningModule, directory: Path) -> None:
        assert isinstance(module, TranslationModule)
        module.predictor.save(directory)

    def _fit_teacher(self, job: Job) -> TranslationPredictor:
        model = self.datamodule.model_config.model_copy(update={"decoder": "stepwise"})
        config = self.config.model_copy(update={"model": model})
        datamodule = self.datamodule.derive(config, self.datamodule.corpus)
        steps, max_steps = (
            model.teacher_epochs * datamodule.steps_per_epoch,
            config.lengths[0].max_steps,  # a continued run keeps its teacher
        )
        if max_steps and max_steps > 0:
            steps = min(steps, max_steps)
        teacher = self._fit(job, datamodule, "teacher", steps).predictor
        if job.is_global_zero:
            teacher.save(job.directory / "teacher")
        return teacher

    def run(self, job: Job) -> dict[str, Any]:
        datamodule = self.datamodule
        trains_teacher = datamodule.model_config.distill_from == "auto"
        if teacher := self._fit_teacher(job) if trains_teacher else datamodule.teacher:
            log.info("The teacher is translating the training sources.")
            protect_spans = datamodule.data_config.protect_spans
            translate = partial(
                translate_quietly, teacher.to(job.device), protect_spans=protect_spans
            )
            corpus = datamodule.corpus.replace_targets(teacher.compute_fingerprint(), translate)
            datamodule = datamodule.derive(self.config, corpus)
        exact_index, shared_index = build_source_indices(
            (source for source, _ in datamodule.corpus.iterate_pairs("train")),
            datamodule.earlier_runs,
        )
        if job.is_global_zero:  # before training, so that an unfinished run can be evaluated
            exact_index.save(job.directory)
        module = self._fit(job, datamodule)
        if job.is_global_zero:
            module.predictor.save(job.directory / "model")
            shared_index.save(job.directory / "model")
        if isinstance(self.config.data, TextFilesConfig):  # built-in test splits are scored whole
            module.seen_sources = exact_index
        metrics = job.test(module, datamodule)
        if job.is_global_zero and datamodule.initial_model and module.test_outputs:
            metrics |= _compare_with_initial_model(module, datamodule, job.device)
        if job.is_global_zero and module.test_outputs:
            translations = "".join(f"{output}\n" for output in module.test_outputs)
            write_text(job.directory / "test_translations.txt", translations)
            write_json(job.directory / "signatures.json", module.signatures)
            if module.signatures:
                log.info(f"BLEU signature: {module.signatures['bleu']}")
            else:
                log.warning("There are no test scores: the model was trained on every test source.")
            for (source, _), output in zip(
                module.test_pairs[:5], module.test_outputs, strict=False
            ):
                log.info(f"  {source[:150]}\n    -> {output[:150]}")
        return metrics | {"train/tokens": int(job.histories[None].target_count)}


def _compare_with_initial_model(
    module: TranslationModule, datamodule: TranslationDataModule, device: torch.device
) -> dict[str, float]:
    """Score the initial model on the new test split, and both models on the earlier one."""
    assert datamodule.initial_model
    before, after = datamodule.initial_model.to(device), module.predictor.to(device)
    protect_spans, prefix = module.protect_spans, after.metadata.prefix
    if UNKNOWN in before.tokenizer.encode_prefix(prefix):  # it has new characters
        prefix = before.metadata.prefix
    scores = {
        "test/bleu_before": score_translations(
            before,
            module.test_pairs,
            module.bleu_tokenizer,
            module.seen_sources,
            protect_spans,
            prefix,
        )
    }
    for corpus, data in datamodule.earlier_corpora[:1]:
        pairs = list(corpus.iterate_pairs("test"))
        tokenizer = data.bleu_tokenizer or select_bleu_tokenizer(target for _, target in pairs)
        for name, model in (("test/retained_bleu_before", before), ("test/retained_bleu", after)):
            scores[name] = score_translations(
                model, pairs, tokenizer, module.seen_sources, protect_spans, before.metadata.prefix
            )
    return {name: x.metrics["test/bleu"] for name, x in scores.items() if x.signatures}
