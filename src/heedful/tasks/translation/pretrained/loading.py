"""Build a `TranslationPredictor` from a published model."""

from dataclasses import asdict

import torch

from heedful.storage.hub import PretrainedModel
from heedful.tasks.translation.metadata import TranslatorMetadata
from heedful.tasks.translation.predictor import TranslationPredictor
from heedful.tasks.translation.pretrained.marian import convert_marian
from heedful.tasks.translation.pretrained.t5 import convert_t5
from heedful.tasks.translation.spans.detection import Kind
from heedful.tasks.translation.spans.policy import SpanPolicy
from heedful.transformer.config import TransformerConfig
from heedful.transformer.translator import MASK, START, Translator

EXCLUDED_TOKEN_BIAS = -30.0


def load_pretrained(model: PretrainedModel) -> TranslationPredictor:
    """Convert a T5 or Marian model. Its logits are the published ones, in our token order."""
    convert = convert_marian if model.config["model_type"] == "marian" else convert_t5
    options, weights, tokenizer, published_ids, prefixes = convert(model)
    for name in weights.keys() & {"embedding.weight", "output.weight", "output.bias"}:
        weights[name] = weights[name][published_ids]
    if "output.bias" in weights:  # these two rows are copies, which must take no probability
        weights["output.bias"][[START, MASK]] = EXCLUDED_TOKEN_BIAS
    is_tied = torch.equal(weights["embedding.weight"], weights["output.weight"])
    options = asdict(TransformerConfig(dropout=0)) | options
    options |= {"decoder": "stepwise", "tie_embeddings": is_tied, "max_length": 1024}
    with torch.device("meta"):  # random initial weights would take a second to draw
        network = Translator(len(tokenizer), **options)
    # The copies do not depend on the published files, which are memory-mapped.
    weights = {name: x.to(torch.float32, copy=True).contiguous() for name, x in weights.items()}
    network.load_state_dict(weights, assign=True)
    if is_tied:
        network.output.weight = network.embedding.weight
    metadata = TranslatorMetadata(
        network=options,
        prefix=prefixes[0] if prefixes else "",
        published_prefixes=prefixes,
        pretrained_model=model.name if model.revision else model.directory.name,
        span_policy=SpanPolicy(translated_kinds=[Kind.NAME]),  # it copies or transliterates them
    )
    return TranslationPredictor(network.eval(), tokenizer, metadata)
