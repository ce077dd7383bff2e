"""What the conversions of all architectures share: token ids, and the layout of attention."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]
from torch import Tensor

from heedful.data.text.tokenizer import SPECIAL_PIECES, Tokenizer
from heedful.errors import UserError

PieceType: Any = ModelProto.SentencePiece


class Conversion(NamedTuple):
    """A published model in heedful's terms. Its weights still have the published token order."""

    options: dict[str, Any]  # the keyword arguments of `Translator`
    weights: dict[str, Tensor]
    tokenizer: Tokenizer
    published_ids: list[int]  # for each of our tokens
    prefixes: list[str]  # each selects a target language; the first is the default


def order_token_ids(config: Mapping[str, Any], unknown_id: int, token_count: int) -> list[int]:
    """Return the published id of each of our tokens. START and MASK reuse published rows."""
    pad_id, end_id = config["pad_token_id"], config["eos_token_id"]
    start_id = config.get("decoder_start_token_id")
    special_ids = [pad_id, unknown_id, pad_id if start_id is None else start_id, pad_id, end_id]
    return special_ids + [x for x in range(token_count) if x not in (pad_id, unknown_id, end_id)]


def build_sentencepiece(
    template: ModelProto, pieces: Mapping[int, str], published_ids: Sequence[int]
) -> bytes:
    """Return a model that segments text as `template` does, and has our token ids.

    `pieces` has the text of each published id. One that `template` lacks is never encoded.
    """
    entries = {entry.piece: entry for entry in template.pieces}
    model = ModelProto()
    model.CopyFrom(template)
    model.ClearField("pieces")
    for piece in SPECIAL_PIECES:
        kind = PieceType.UNKNOWN if piece == "<unk>" else PieceType.CONTROL
        model.pieces.add(piece=piece, type=kind)
    for published_id in published_ids[len(SPECIAL_PIECES) :]:
        piece = pieces.get(published_id, "")
        if not piece or piece in SPECIAL_PIECES:
            model.pieces.add(piece=f"<reserved_{published_id}>", type=PieceType.CONTROL)
        elif piece in entries:
            model.pieces.append(entries[piece])
        else:
            model.pieces.add(piece=piece, type=PieceType.UNUSED)
    return model.SerializeToString()


def convert_attention(
    weights: Mapping[str, Tensor], published_names: Sequence[str], name: str
) -> dict[str, Tensor]:
    """Return the weights of our layer `name`, from the query, key, value and output projections."""
    query, key, value, output = published_names
    layers: dict[str, Iterable[str]] = {"query_key_value": (query, key, value)}
    if name.endswith("cross_attention"):
        layers = {"query": (query,), "key_value": (key, value)}
    return {
        f"{name}.{layer}.{kind}": torch.cat([weights[f"{part}.{kind}"] for part in parts])
        for layer, parts in (layers | {"output": (output,)}).items()
        for kind in ("weight", "bias")
        if f"{output}.{kind}" in weights
    }


def convert_activation(name: str, model_name: str, is_gated: bool = False) -> dict[str, str]:
    """Return the options that select the published activation function `name`."""
    function = {"swish": "silu", "gelu_new": "gelu", "gelu_pytorch_tanh": "gelu"}.get(name, name)
    activations = {"gelu": "geglu", "silu": "swiglu"}
    if function not in (activations if is_gated else ("relu", *activations)):
        raise UserError(f"{model_name} has the activation {name}, which heedful cannot load.")
    return {
        "activation": activations[function] if is_gated else function,
        "gelu_approximation": "tanh" if name.startswith("gelu_") else "none",
    }
