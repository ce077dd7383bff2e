"""Marian (Junczys-Dowmunt et al., 2018), the architecture of the OPUS-MT models."""

import math

import torch
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]
from torch import Tensor

from heedful.data.text.tokenizer import Tokenizer
from heedful.errors import UserError
from heedful.files import read_json
from heedful.storage.hub import PretrainedModel
from heedful.tasks.translation.pretrained.conversion import (
    Conversion,
    build_sentencepiece,
    convert_activation,
    convert_attention,
    order_token_ids,
)

# The weights whose rows, and not columns, are features of the residual stream.
_OUTPUT_LAYERS = ("attention.output", "down_projection", "residual.norm")


def convert_marian(model: PretrainedModel) -> Conversion:
    """Convert a `MarianMTModel`."""
    config = model.config
    if not config.get("share_encoder_decoder_embeddings", True):
        raise UserError(f"{model.name} has two vocabularies, but heedful needs a shared one.")
    for key in ("attention_heads", "ffn_dim"):
        if config[f"encoder_{key}"] != config[f"decoder_{key}"]:
            raise UserError(f"{model.name} has different encoder_{key} and decoder_{key}.")
    options = {
        "width": config["d_model"],
        "heads": config["encoder_attention_heads"],
        "feedforward": config["encoder_ffn_dim"],
        "encoder_layers": config["encoder_layers"],
        "decoder_layers": config["decoder_layers"],
        "bias": True,
        "norm": "post",
        "final_norm": False,
        **convert_activation(config["activation_function"], model.name),
    }
    published = {key.removeprefix("model."): x for key, x in model.load_weights().items()}
    embedding_keys = ("shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
    embedding = next(published[key] for key in embedding_keys if key in published).float()
    scale = 1 if config.get("scale_embedding") else math.sqrt(config["d_model"])
    weights = {
        "embedding.weight": embedding / scale,
        "output.weight": published.get("lm_head.weight", embedding).float(),
        "output.bias": published.get("final_logits_bias", torch.zeros(len(embedding))).flatten(),
    }
    for stack in ("encoder", "decoder"):
        for index in range(options[f"{stack}_layers"]):
            weights |= _convert_block(published, stack, index)

    ids = read_json(model.directory / "vocab.json")
    published_ids = order_token_ids(config, ids["<unk>"], len(embedding))
    source_model, target_model = (
        build_sentencepiece(
            ModelProto.FromString((model.directory / f"{side}.spm").read_bytes()),
            {published_id: piece for piece, published_id in ids.items()},
            published_ids,
        )
        for side in ("source", "target")
    )
    weights = _interleave_features(weights, config["d_model"])
    tokenizer = Tokenizer(source_model, target_model)
    language_tags = [piece for piece in ids if piece.startswith(">>") and piece.endswith("<<")]
    return Conversion(options, weights, tokenizer, published_ids, language_tags)


def _convert_block(published: dict[str, Tensor], stack: str, index: int) -> dict[str, Tensor]:
    name, prefix = f"{stack}.blocks.{index}", f"{stack}.layers.{index}"
    layers = {
        "feed_forward.up_projection": "fc1",
        "feed_forward.down_projection": "fc2",
        "feed_forward_residual.norm": "final_layer_norm",
    }
    sublayers = {"self_attention": "self_attn"}
    if stack == "decoder":
        sublayers["cross_attention"] = "encoder_attn"
    weights: dict[str, Tensor] = {}
    for sublayer, key in sublayers.items():
        projections = [f"{prefix}.{key}.{x}_proj" for x in ("q", "k", "v", "out")]
        weights |= convert_attention(published, projections, f"{name}.{sublayer}")
        layers[f"{sublayer}_residual.norm"] = f"{key}_layer_norm"
    return weights | {
        f"{name}.{layer}.{kind}": published[f"{prefix}.{key}.{kind}"]
        for layer, key in layers.items()
        for kind in ("weight", "bias")
    }


def _interleave_features(weights: dict[str, Tensor], width: int) -> dict[str, Tensor]:
    """Permute the residual stream: Marian's positions are all sines and then all cosines."""
    order = torch.arange(width).view(2, -1).T.flatten()
    result = {}
    for name, weight in weights.items():
        if name.rpartition(".")[0].endswith(_OUTPUT_LAYERS):
            weight = weight[order]
        elif weight.dim() == 2:
            weight = weight[:, order]
        result[name] = weight
    return result
