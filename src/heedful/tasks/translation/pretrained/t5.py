"""T5 (Raffel et al., 2020), and its later versions such as Flan-T5."""

import base64
import math
from pathlib import Path

from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]
from torch import Tensor

from heedful.data.text.tokenizer import Tokenizer
from heedful.files import read_json
from heedful.storage.hub import PretrainedModel
from heedful.tasks.translation.pretrained.conversion import (
    Conversion,
    PieceType,
    build_sentencepiece,
    convert_activation,
    convert_attention,
    order_token_ids,
)


def convert_t5(model: PretrainedModel) -> Conversion:
    """Convert a `T5ForConditionalGeneration`."""
    config, published = model.config, model.load_weights()
    projection = config.get("feed_forward_proj", "relu")
    activation = "gelu_new" if projection == "gated-gelu" else projection.removeprefix("gated-")
    options = {
        "width": config["d_model"],
        "heads": config["num_heads"],
        "head_width": config["d_kv"],
        "feedforward": config["d_ff"],
        "encoder_layers": config["num_layers"],
        "decoder_layers": config.get("num_decoder_layers") or config["num_layers"],
        "attention_scale": 1.0,
        "positions": "relative",
        "relative_buckets": config.get("relative_attention_num_buckets", 32),
        "relative_max_distance": config.get("relative_attention_max_distance", 128),
        "norm_type": "rms",
        "norm_eps": config.get("layer_norm_epsilon", 1e-6),
        **convert_activation(activation, model.name, projection.startswith("gated-")),
    }
    # `Translator` multiplies embeddings by sqrt(width), and the first T5 divides logits by it.
    scale, embedding = math.sqrt(config["d_model"]), published["shared.weight"].float()
    scales_logits = config.get("scale_decoder_outputs", config.get("tie_word_embeddings", True))
    output = published.get("lm_head.weight", embedding).float()
    weights = {
        "embedding.weight": embedding / scale,
        "output.weight": output / scale if scales_logits else output,
    }
    for stack in ("encoder", "decoder"):
        weights |= _convert_stack(published, stack, options[f"{stack}_layers"])

    template = _read_tokenizer(model.directory)
    unknown_id = [entry.type for entry in template.pieces].index(PieceType.UNKNOWN)
    published_ids = order_token_ids(config, unknown_id, len(embedding))
    pieces = dict(enumerate(entry.piece for entry in template.pieces))
    tokenizer = Tokenizer(build_sentencepiece(template, pieces, published_ids))
    tasks = config.get("task_specific_params") or {}
    prefixes = [x["prefix"].strip() for name, x in tasks.items() if name.startswith("translation")]
    return Conversion(options, weights, tokenizer, published_ids, prefixes)


def _convert_stack(published: dict[str, Tensor], stack: str, layer_count: int) -> dict[str, Tensor]:
    weights = {
        f"{stack}.norm.weight": published[f"{stack}.final_layer_norm.weight"],
        f"{stack}.position_bias.embedding.weight": published[
            f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        ],
    }
    sublayers = {"self_attention": "SelfAttention"}
    if stack == "decoder":
        sublayers["cross_attention"] = "EncDecAttention"
    sublayers["feed_forward"] = "DenseReluDense"
    for block in range(layer_count):
        for index, (sublayer, published_sublayer) in enumerate(sublayers.items()):
            name, layer = (
                f"{stack}.blocks.{block}.{sublayer}",
                f"{stack}.block.{block}.layer.{index}",
            )
            weights[f"{name}_residual.norm.weight"] = published[f"{layer}.layer_norm.weight"]
            prefix = f"{layer}.{published_sublayer}"
            if sublayer != "feed_forward":
                weights |= convert_attention(published, [f"{prefix}.{x}" for x in "qkvo"], name)
                continue
            for key, role in {"wi": "up", "wi_0": "gate", "wi_1": "up", "wo": "down"}.items():
                if (weight := published.get(f"{prefix}.{key}.weight")) is not None:
                    weights[f"{name}.{role}_projection.weight"] = weight
    return weights


def _read_tokenizer(directory: Path) -> ModelProto:
    """Read `tokenizer.json`, which has any added tokens, or else `spiece.model`."""
    if not (directory / "tokenizer.json").is_file():
        return ModelProto.FromString((directory / "spiece.model").read_bytes())
    values, model = read_json(directory / "tokenizer.json"), ModelProto()
    for piece, score in values["model"]["vocab"]:
        model.pieces.add(piece=piece, score=score)
    for token in sorted(values["added_tokens"], key=lambda token: token["id"]):
        if token["id"] >= len(model.pieces):
            model.pieces.add(piece=token["content"])
        kind = PieceType.CONTROL if token["special"] else PieceType.USER_DEFINED
        model.pieces[token["id"]].type = kind
    model.pieces[values["model"]["unk_id"]].type = PieceType.UNKNOWN
    normalizer = values["normalizer"] or {}
    for step in normalizer.get("normalizers", [normalizer]):
        if character_map := step.get("precompiled_charsmap"):
            model.normalizer_spec.precompiled_charsmap = base64.b64decode(character_map)
    return model
