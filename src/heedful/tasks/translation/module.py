"""The LightningModule of translation."""

import hashlib
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from heedful.config.schema import Config
from heedful.data.text.pairs import Pair
from heedful.decoding.mask_predict import predict_tokens
from heedful.errors import UserError
from heedful.system.memory import release_freed_memory
from heedful.tasks.translation.config import TranslatorConfig
from heedful.tasks.translation.data.batches import Batch
from heedful.tasks.translation.data.config import TextConfig
from heedful.tasks.translation.data.source_index import SourceIndex
from heedful.tasks.translation.data.static_shapes import pack_pairs_into_rows
from heedful.tasks.translation.evaluation import score_translations
from heedful.tasks.translation.noise import compute_noise_rate, replace_tokens
from heedful.tasks.translation.predictor import TranslationPredictor
from heedful.tasks.translation.scores import Scorer
from heedful.training.loaders import MicroBatch
from heedful.training.module import BaseModule
from heedful.training.totals import Totals
from heedful.transformer.attention import KeyValue
from heedful.transformer.kernels import compute_output_loss, top_k
from heedful.transformer.translator import END, LENGTH_RANGE, MASK, PAD, UNKNOWN


class TranslationModule(BaseModule):
    """Trains the network of `predictor`, and scores its translations of `validation_pairs`.

    To change the loss, override `compute_loss`.
    """

    def __init__(
        self, config: Config, predictor: TranslationPredictor, validation_pairs: Sequence[Pair]
    ) -> None:
        super().__init__(config)
        assert isinstance(config.model, TranslatorConfig) and isinstance(config.data, TextConfig)
        self.model_config, self.bleu_tokenizer = config.model, config.data.bleu_tokenizer or "13a"
        self.predictor, self.network = predictor, predictor.network
        self.protect_spans = config.data.protect_spans
        self.totals = Totals("loss", "correct", "tokens")
        self.frozen_embeddings: tuple[Tensor, Tensor] | None = None
        self.validation_pairs = validation_pairs
        self.scorer: Scorer | None = None
        self.seen_sources: SourceIndex | None = None  # test pairs with these are not scored
        self.validation_outputs: list[str] = []
        self.test_pairs: list[Pair] = []
        self.test_outputs: list[str] = []

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        """Map `[batch, length]` token ids, padded with 0, to the logits of each next token."""
        return self.network(source, target)

    def compute_logits(self, batch: Batch) -> Tensor:
        """Return `[rows, tokens]` logits under teacher forcing, one row for each label."""
        return self.network.output(self._compute_hidden(batch, batch.inputs))

    def _compute_hidden(self, batch: Batch, inputs: Tensor) -> Tensor:
        encoded = self.network.encode(batch.source, batch.source_layout)
        key_values = self.network.decoder.project_key_value(encoded, batch.source_layout)
        return self.network.decode(inputs, batch.layout, key_values)

    # Training

    def training_step(self, batch: MicroBatch, batch_idx: int) -> Tensor:
        if self.global_step % 2 and self.progress < (self.model_config.both_directions or 0):
            with self.network.output.use_full_vocabulary():  # the labels are now source tokens
                return super().training_step(
                    batch._replace(batch=batch.batch.swap_sides()), batch_idx
                )
        return super().training_step(batch, batch_idx)

    def compute_loss(self, batch: Batch) -> Tensor:
        """Return the label-smoothed cross-entropy, summed over the target tokens."""
        network, config = self.network, self.model_config
        views, loss = [], network.embedding.weight.new_zeros(())
        for view in range(2 if config.consistency else 1):  # each has its own dropout masks
            encoded = network.encode(self._drop_tokens(batch.source), batch.source_layout)
            key_values = network.decoder.project_key_value(encoded, batch.source_layout)
            if not view and network.parallel:
                inputs, labels = self._sample_glancing_inputs(batch, key_values)
                loss = self._compute_length_loss(batch, encoded)
            elif not view:
                inputs, labels = self._add_input_noise(batch, key_values), batch.labels
            views.append(network.decode(self._drop_tokens(inputs), batch.layout, key_values))
        return loss + compute_output_loss(
            torch.stack(views),
            *network.output.get_active_parameters(),
            labels,
            config.label_smoothing or 0,
            config.consistency or 0,
            config.gradient_threshold,
        )

    @property
    def supports_cuda_graphs(self) -> bool:
        return not self.network.parallel  # glancing needs a row of the grid for each pair

    def convert_to_static_shapes(self, batch: Batch) -> Batch:
        batch, noise = pack_pairs_into_rows(batch), self.model_config.noise
        if noise.rate:
            batch.noise_rate = torch.tensor(compute_noise_rate(noise, self.progress))
        return batch

    def get_step_metrics(self) -> dict[str, float]:
        rate = compute_noise_rate(self.model_config.noise, self.progress)
        return super().get_step_metrics() | {
            "train/noise_rate": 0 if self.network.parallel else rate
        }

    def _drop_tokens(self, tokens: Tensor) -> Tensor:
        """Mask a share of `tokens`, so that the model depends less on any single one."""
        rate = self.model_config.token_dropout
        return replace_tokens(tokens, torch.full_like(tokens, MASK), rate) if rate else tokens

    @torch.no_grad()
    def _predict_tokens(self, inputs: Tensor, batch: Batch, key_values: list[KeyValue]) -> Tensor:
        hidden = self.network.decode(inputs, batch.layout, key_values)
        return predict_tokens(self.network, hidden, scored=False)[1]

    def _add_input_noise(self, batch: Batch, key_values: list[KeyValue]) -> Tensor:
        """Return the decoder's inputs, with the share that `model.noise` gives replaced."""
        noise = self.model_config.noise
        rate: Tensor | float | None = batch.noise_rate
        if rate is None and not (rate := compute_noise_rate(noise, self.progress)):
            return batch.inputs
        if noise.source == "predicted":  # each prediction is the next row's input
            replacements = self._predict_tokens(batch.inputs, batch, key_values).roll(1)
        else:
            replacements = torch.randint_like(batch.inputs, END + 1, self.network.output.size)
        return replace_tokens(batch.inputs, replacements, rate)

    def _sample_glancing_inputs(
        self, batch: Batch, key_values: list[KeyValue]
    ) -> tuple[Tensor, Tensor]:
        """Return a parallel decoder's inputs and labels.

        The share of a target that is revealed grows with the error rate of a fully masked pass.
        """
        layout, is_word = batch.layout, batch.labels > END
        predictions = self._predict_tokens(
            batch.labels.masked_fill(is_word, MASK), batch, key_values
        )
        errors = layout.pad(is_word & (predictions != batch.labels))
        share = errors.sum(1, keepdim=True) / layout.present.sum(1, keepdim=True)
        share *= self.model_config.glancing * (1 - 0.4 * self.progress)
        # Refinement sees any number of filled positions, so some sentences reveal a random share.
        share = torch.where(torch.rand_like(share) < 0.25, torch.rand_like(share), share)
        is_masked = is_word & layout.pack(torch.rand_like(errors, dtype=share.dtype) >= share)
        return batch.labels.masked_fill(is_masked, MASK), batch.labels.masked_fill(~is_masked, PAD)

    def _compute_length_loss(self, batch: Batch, encoded: Tensor) -> Tensor:
        difference = batch.layout.present.sum(1) - batch.source_layout.present.sum(1)
        labels = difference.clamp(-LENGTH_RANGE, LENGTH_RANGE) + LENGTH_RANGE
        logits = self.network.compute_length_logits(encoded, batch.source_layout)
        return F.cross_entropy(logits, labels, reduction="sum")

    def freeze_embeddings(self, tokens: list[int]) -> None:
        """Keep the embeddings of `tokens` fixed. The other rows of the matrix still train."""
        self.frozen_embeddings = (
            torch.tensor(tokens),
            self.network.embedding.weight.detach()[tokens],
        )

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        if self.frozen_embeddings:
            (rows, vectors), weight = self.frozen_embeddings, self.network.embedding.weight
            self.frozen_embeddings = rows, vectors = rows.to(self.device), vectors.to(weight)
            weight.detach()[rows] = vectors

    # Validation

    def update_metrics(self, batch: Batch) -> None:
        """Add plain cross-entropy on clean inputs, so that runs with other smoothing compare."""
        network, inputs, labels = self.network, batch.inputs, batch.labels
        if network.parallel:
            inputs, labels = labels.masked_fill(labels > END, MASK), labels * (labels != END)
        labels = labels.masked_fill(labels >= network.output.size, UNKNOWN)
        hidden = self._compute_hidden(batch, inputs)
        for rows, row_labels in zip(hidden.split(512), labels.split(512), strict=True):
            logits, is_token = network.output(rows).float(), row_labels != PAD
            self.totals.add(
                loss=F.cross_entropy(logits, row_labels, ignore_index=PAD, reduction="sum"),
                correct=((top_k(logits, 1)[1][:, 0] == row_labels) & is_token).sum(),
                tokens=is_token.sum(),
            )

    def compute_metrics(self) -> dict[str, float]:
        totals, pairs = self.totals.compute_and_reset(), self._get_validated_pairs()
        release_freed_memory()
        world_size = self.trainer.world_size
        sources = [source for source, _ in pairs[self.global_rank :: world_size]]
        shards = [self.predictor.translate(sources, beam=1, protect_spans=False)] * world_size
        if world_size > 1:
            torch.distributed.all_gather_object(shards, shards[0])
        self.validation_outputs = [
            shards[index % world_size][index // world_size] for index in range(len(pairs))
        ]
        if not self.scorer or self.scorer.pair_count != len(pairs):
            self.scorer = Scorer.from_pairs(pairs, self.bleu_tokenizer)
        return {
            "val/loss": totals["loss"] / totals["tokens"],
            "val/token_accuracy": totals["correct"] / totals["tokens"],
            **self.scorer("val", self.validation_outputs),
        }

    def _get_validated_pairs(self) -> Sequence[Pair]:
        """Return as large a share of the pairs as the trainer's limits leave of the batches."""
        trainer = self.trainer
        counts = (
            trainer.num_sanity_val_batches if trainer.sanity_checking else trainer.num_val_batches
        )
        share = np.sum(counts) / len(trainer.val_dataloaders)  # type: ignore[arg-type]
        return self.validation_pairs[: math.ceil(share * len(self.validation_pairs))]

    def get_samples(self) -> list[dict[str, str]]:
        return [
            {"source": source, "translation": output, "reference": reference}
            for (source, reference), output in zip(
                self.validation_pairs[:8], self.validation_outputs, strict=False
            )
        ]

    # Testing and prediction

    def on_test_start(self) -> None:
        self.test_pairs = []

    def test_step(self, batch: list[Pair], batch_idx: int) -> None:
        self.test_pairs += batch  # decoding them together lets it batch them by length

    def on_test_epoch_end(self) -> None:
        metrics, self.signatures, self.test_outputs = score_translations(
            self.predictor,
            self.test_pairs,
            self.bleu_tokenizer,
            self.seen_sources,
            self.protect_spans,
        )
        self.log_exact(metrics)

    def predict_step(self, batch: list[str], batch_idx: int) -> list[str]:
        """Translate a list of sentences by beam search."""
        return self.predictor.translate(batch)

    # Checkpoints

    @cached_property
    def vocabulary_hash(self) -> str:
        tokenizer = self.predictor.tokenizer
        return hashlib.sha256(repr(tokenizer.pieces(range(len(tokenizer)))).encode()).hexdigest()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["vocabulary"] = self.vocabulary_hash

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if checkpoint.get("vocabulary", self.vocabulary_hash) != self.vocabulary_hash:
            raise UserError(
                "The checkpoint was trained on another vocabulary than the one built here. "
                "Resume with the version of sentencepiece in the run's environment.json."
            )
