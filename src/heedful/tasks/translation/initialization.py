"""Build the predictor of a run: its initial weights, and the statistics of its corpus."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from heedful.tasks.networks import resolve_network_options
from heedful.tasks.translation.data.lexicon import build_lexicon, count_tokens
from heedful.tasks.translation.datamodule import TranslationDataModule
from heedful.tasks.translation.metadata import TranslatorMetadata
from heedful.tasks.translation.predictor import TranslationPredictor
from heedful.tasks.translation.spans.policy import SpanPolicy, learn_policy, select_proxies
from heedful.tasks.translation.vocabulary_extension import extend_weights
from heedful.transformer.translator import Translator

POLICY_SAMPLE_SIZE = 10_000  # pairs


def build_initial_predictor(datamodule: TranslationDataModule) -> TranslationPredictor:
    """Build the model before training: from random weights, word vectors or `model.start_from`."""
    initial_model, tokenizer = datamodule.initial_model, datamodule.tokenizer
    metadata = _build_metadata(datamodule)
    network = Translator(len(tokenizer), **resolve_network_options(metadata.network))
    if initial_model and network.parallel == initial_model.network.parallel:
        weights = initial_model.network.state_dict()
        network.load_state_dict(extend_weights(weights, initial_model.tokenizer, tokenizer))
    if datamodule.vectors:
        initialize_embeddings(network.embedding.weight, datamodule.vectors)
    return TranslationPredictor(network, tokenizer, metadata)


def _build_metadata(datamodule: TranslationDataModule) -> TranslatorMetadata:
    config, examples = datamodule.model_config, datamodule.train_examples
    source_lengths = examples.source.lengths[examples.kept_indices]
    ratios = examples.target.lengths[examples.kept_indices] / source_lengths
    metadata = TranslatorMetadata(
        network=config.get_network_options() | {"output_size": datamodule.output_size},
        length_penalty=config.length_penalty or 0,
        length_ratio=max(round(float(np.quantile(ratios, 0.999)), 2), 1.5),
        source_length_p99=int(np.quantile(source_lengths, 0.99)) + 2,
        max_source_length=int(source_lengths.max()),
        multi_sentence_sources=datamodule.corpus.statistics["multi_sentence_sources"],
        prefix=config.prefix or "",
    )
    if not datamodule.initial_model:
        return metadata
    base = datamodule.initial_model.metadata
    return replace(
        metadata,
        length_ratio=max(metadata.length_ratio, base.length_ratio),
        source_length_p99=max(metadata.source_length_p99, base.source_length_p99),
        max_source_length=max(metadata.max_source_length, base.max_source_length),
        published_prefixes=base.published_prefixes,
        pretrained_model=base.pretrained_model,
        span_policy=base.span_policy,
    )


def add_corpus_statistics(
    predictor: TranslationPredictor, datamodule: TranslationDataModule
) -> None:
    """Give `predictor` the lexicon and the span policy of its training pairs."""
    tokenizer, policy = predictor.tokenizer, predictor.metadata.span_policy or SpanPolicy()
    if not datamodule.is_pretrained:  # else a shortlist would exclude most of what it knows
        examples = datamodule.train_examples
        lexicon = predictor.lexicon = build_lexicon(examples, len(tokenizer))
        source_counts = count_tokens(examples.source.tokens, len(tokenizer))
        words, numbers = select_proxies(tokenizer, lexicon["aligned_tokens"], source_counts)
        if datamodule.initial_model:
            _merge_lexicon(lexicon, datamodule.initial_model.lexicon)
            words = list(dict.fromkeys(words + policy.word_proxies))
            numbers = list(dict.fromkeys(numbers + policy.number_proxies))
        policy = replace(policy, word_proxies=words, number_proxies=numbers)
    corpora = [datamodule.corpus]
    if datamodule.replay_examples:
        corpora += [corpus for corpus, _ in datamodule.earlier_corpora]
    pairs = [pair for x in corpora for pair in x.sample_pairs(POLICY_SAMPLE_SIZE // len(corpora))]
    predictor.metadata.span_policy = learn_policy(pairs, tokenizer, policy)


def _merge_lexicon(lexicon: dict[str, torch.Tensor], earlier: dict[str, torch.Tensor]) -> None:
    """Keep the tokens of an `earlier` lexicon, which may have fewer rows, on the shortlists."""
    old_size = len(earlier["aligned_tokens"])
    padding = (0, 0, 0, len(lexicon["aligned_tokens"]) - old_size)
    tables = [lexicon["aligned_tokens"], F.pad(earlier["aligned_tokens"], padding)]
    lexicon["aligned_tokens"] = torch.cat(tables, 1)
    frequent_tokens = torch.cat([lexicon["frequent_tokens"], earlier["frequent_tokens"]])
    lexicon["frequent_tokens"] = frequent_tokens.unique()
    lexicon["repeatable_tokens"][:old_size] |= earlier["repeatable_tokens"]


def initialize_embeddings(embedding: torch.Tensor, vectors: dict[int, np.ndarray]) -> None:
    """Copy `vectors` into their rows. Narrower ones are padded; wider ones are reduced by PCA."""
    rows, width = torch.tensor(list(vectors)), embedding.size(1)
    matrix = torch.from_numpy(np.stack(list(vectors.values())))
    if matrix.size(1) > width:
        matrix = matrix @ torch.linalg.svd(matrix.T @ matrix).U[:, :width]
    # One factor for all gives them the norm of the other rows, and keeps their geometry.
    matrix = matrix / matrix.norm(dim=1).mean().clamp(min=1e-12)
    embedding.detach()[rows] = torch.nn.functional.pad(matrix, (0, width - matrix.size(1)))
