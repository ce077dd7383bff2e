"""Choose among the prefixes with which a published model selects a target language."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from heedful.data.text.pairs import Pair
from heedful.errors import UserError
from heedful.tasks.translation.batching import pad_tokens
from heedful.tasks.translation.predictor import TranslationPredictor
from heedful.transformer.translator import END, PAD, START

MAX_COMPARED_PREFIXES = 8
# In tokens. The start of a sentence shows its language.
MAX_SOURCE_LENGTH, MAX_TARGET_LENGTH = 24, 12


@torch.inference_mode()
def select_prefix(model: TranslationPredictor, pairs: Sequence[Pair]) -> str:
    """Return the published prefix that gives the targets of `pairs` the lowest loss."""
    prefixes, tokenizer = model.metadata.published_prefixes, model.tokenizer
    if len(prefixes) < 2:
        return model.metadata.prefix
    if len(prefixes) > MAX_COMPARED_PREFIXES:
        raise UserError(f"Set model.prefix to the target language, one of: {', '.join(prefixes)}")
    sources = [x[:MAX_SOURCE_LENGTH] for x in tokenizer.encode([x for x, _ in pairs])]
    targets = tokenizer.encode_targets([y for _, y in pairs])
    target = pad_tokens([[START, *y[:MAX_TARGET_LENGTH]] for y in targets])

    def compute_loss(prefix: str) -> float:
        source = pad_tokens([[*tokenizer.encode_prefix(prefix), *x, END] for x in sources])
        logits = model.network(source, target)[:, :-1].flatten(0, 1)
        return F.cross_entropy(logits, target[:, 1:].flatten(), ignore_index=PAD).item()

    return min(prefixes, key=compute_loss)
