"""Defaults for the model size, the batch size and the training length, by corpus size."""

import math
from typing import NamedTuple

import numpy as np

from heedful.config.model import ModelConfig
from heedful.config.schema import Config
from heedful.system import devices
from heedful.tasks.translation.config import TranslatorConfig
from heedful.tasks.translation.data.batches import TokenPairs
from heedful.tasks.translation.data.config import TextConfig
from heedful.tasks.translation.finetuning import INHERITED_SETTINGS
from heedful.transformer.translator import END

SMALL_CORPUS_TOKENS = 150_000  # target tokens: a model can memorise a corpus of this size
MEDIUM_CORPUS_TOKENS = 2_000_000


class ModelSize(NamedTuple):
    width: int
    encoder_layers: int
    decoder_layers: int
    feedforward: int


# Maximum target tokens, model size, dropout, batch tokens.
_SIZES = (
    (20_000, ModelSize(64, 2, 2, 128), 0.1, 512),
    (SMALL_CORPUS_TOKENS, ModelSize(128, 2, 2, 256), 0.2, 1024),
    (MEDIUM_CORPUS_TOKENS, ModelSize(128, 3, 3, 256), 0.15, 2048),
    (20_000_000, ModelSize(256, 4, 3, 1024), 0.1, 4096),
    (math.inf, ModelSize(256, 6, 3, 1024), 0.05, 4096),
)
MAX_CPU_BATCH_TOKENS = 2048  # larger batches take more memory and are no faster
PRETRAINED_BATCH_TOKENS = 512
PRETRAINED_MIN_TOKENS = 50_000  # a smaller corpus is repeated to about this many target tokens
PRETRAINED_MAX_EPOCHS = 10


def _has_two_languages(train: TokenPairs) -> bool:
    """Return whether the two sides' tokens differ enough to identify the direction."""
    sides = [side.tokens[side.tokens != END] for side in (train.source, train.target)]
    size = max(int(side.max()) for side in sides) + 1
    frequencies = [np.bincount(side, minlength=size) / len(side) for side in sides]
    return bool(np.minimum(*frequencies).sum() < 0.5)


def _set_regularization_defaults(
    config: Config, model: TranslatorConfig, data: TextConfig, train: TokenPairs, tokens: float
) -> None:
    """Set the options that improve a new stepwise model, where they apply."""
    is_tuned = model.decoder == "stepwise" and not model.start_from
    is_small = is_tuned and tokens <= SMALL_CORPUS_TOKENS
    has_even_head_width = (model.width or 0) // model.heads % 2 == 0  # rotary positions need it
    model.set_defaults(
        positions="rotary" if is_tuned and has_even_head_width else "sinusoidal",
        activation="gelu" if is_tuned else "relu",
        subword_dropout=0.1 if is_small and data.vocabulary == "subword" else 0.0,
    )
    if model.both_directions is None:
        model.both_directions = 0.4 if is_small and _has_two_languages(train) else 0.0
    decay = 0.2 if is_small else 0.1 if tokens <= MEDIUM_CORPUS_TOKENS else 0.05
    config.optimizer.set_defaults(
        weight_decay=decay if is_tuned and config.optimizer.name == "muon" else 0.05
    )


def _set_pretrained_defaults(config: Config, data: TextConfig, tokens: float) -> None:
    """Set the defaults for a published model, which is large and needs few steps."""
    if not data.batch_size:
        data.set_defaults(
            batch_tokens=PRETRAINED_BATCH_TOKENS * (1 if tokens <= MEDIUM_CORPUS_TOKENS else 4)
        )
    config.optimizer.set_defaults(weight_decay=0.0)
    if not config.trainer.has_length:
        epoch_count = round(PRETRAINED_MIN_TOKENS / tokens)
        config.trainer.max_epochs = min(max(epoch_count, 1), PRETRAINED_MAX_EPOCHS)
        config.trainer.set_defaults(check_val_every_n_epoch=config.trainer.max_epochs)


def set_model_size(model: ModelConfig, size: ModelSize) -> None:
    """Set the size keys of `model` that are null. The feed-forward size follows the width."""
    multiple = 2 * model.heads
    model.set_defaults(width=math.ceil(size.width / multiple) * multiple)
    model.set_defaults(encoder_layers=size.encoder_layers, decoder_layers=size.decoder_layers)
    model.set_defaults(feedforward=(model.width or size.width) * size.feedforward // size.width)


def set_corpus_defaults(config: Config, train: TokenPairs, is_pretrained: bool = False) -> None:
    """Set the keys of `config` that are null, from the size of the training pairs."""
    model, data, trainer = config.model, config.data, config.trainer
    assert isinstance(data, TextConfig) and isinstance(model, TranslatorConfig)
    tokens = train.count_targets(train.kept_indices)
    _, size, dropout, batch = next(row for row in _SIZES if tokens <= row[0])
    if is_pretrained:
        _set_pretrained_defaults(config, data, tokens)
    for key in (*INHERITED_SETTINGS, "length_penalty"):
        model.set_defaults(**{key: TranslatorConfig.model_fields[key].default})
    set_model_size(model, size)
    model.set_defaults(dropout=dropout)
    config.optimizer.set_defaults(lr=config.optimizer.resolved_lr)
    _set_regularization_defaults(config, model, data, train, tokens)
    if not (data.batch_size or data.batch_tokens):
        data.batch_tokens = batch
        if batch > MAX_CPU_BATCH_TOKENS and devices.select_accelerator(config) == "cpu":
            trainer.set_defaults(accumulate_grad_batches=batch // MAX_CPU_BATCH_TOKENS)
    train.batch_size, train.batch_tokens = data.batch_size, data.batch_tokens or batch
    if not trainer.has_length:
        # About 12 epochs of 30,000 pairs, and 3 of three million; fewer pairs need more passes.
        batch_count = len(train.make_batches(None))
        epochs = max(12 * (400_000 / tokens) ** (0.45 if tokens < 400_000 else 0.3), 1)
        trainer.max_steps = max(round(epochs * batch_count), 300)
        if not trainer.check_val_every_n_epoch:
            trainer.set_defaults(val_check_interval=min(math.ceil(trainer.max_steps / 10), 5000))
