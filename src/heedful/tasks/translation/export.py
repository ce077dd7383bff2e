"""Export of a translator to CTranslate2."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from heedful.data.downloads import hash_file
from heedful.errors import UserError
from heedful.files import write_atomically
from heedful.tasks.translation.predictor import TranslationPredictor
from heedful.transformer.attention import MultiHeadAttention
from heedful.transformer.blocks import TransformerStack
from heedful.transformer.config import TRAINING_FIELDS, TransformerConfig
from heedful.transformer.translator import END, Translator

MANIFEST = "heedful_export.json"  # the hash of each exported file
# CTranslate2's own sinusoids differ from the paper's, so the export stores a table of positions.
# It covers the longest output of `heedful translate`.
POSITION_COUNT = 10_001

# The fields of `TransformerConfig` that are exported with any value. Any other field must have
# its default value, so that a new option is refused until this module handles it.
# `qk_norm` is absent because CTranslate2 normalizes cross-attention queries across all heads.
_EXPORTED_FIELDS = {
    *TRAINING_FIELDS,
    *("width", "bias", "heads", "kv_heads", "head_width", "attention_scale"),
    *("rotary_base", "relative_buckets", "relative_max_distance"),
    *("feedforward", "gelu_approximation", "norm", "norm_eps", "final_norm"),
}
# The fields that are exported only with these values.
_EXPORTED_CHOICES = {
    "positions": ("sinusoidal", "learned", "rotary", "relative", "none"),
    "activation": ("relu", "gelu", "silu", "swiglu", "geglu"),
    "norm_type": ("layer", "rms"),
}


def _check_architecture(network: dict[str, Any]) -> None:
    """Raise `UserError` that names the options in `network` that cannot be exported."""
    unsupported = [
        f"model.{key}={network[key]}"
        for key, default in asdict(TransformerConfig()).items()
        if key not in _EXPORTED_FIELDS
        if network.get(key, default) not in _EXPORTED_CHOICES.get(key, [default])
    ]
    if network["decoder"] != "stepwise":
        unsupported.append(f"model.decoder={network['decoder']}")
    if network["norm"] == "post" and network["final_norm"]:
        unsupported.append("model.norm=post with model.final_norm=true")
    if unsupported:
        raise UserError(f"CTranslate2 cannot express {', '.join(unsupported)}.")


def _build_manifest(directory: Path) -> bytes:
    paths = sorted(path for path in directory.iterdir() if path.name != MANIFEST)
    return json.dumps({path.name: hash_file(path) for path in paths}, indent=1).encode()


def _is_unmodified_export(directory: Path) -> bool:
    return (
        (directory / MANIFEST).exists()
        and all(path.is_file(follow_symlinks=False) for path in directory.iterdir())
        and (directory / MANIFEST).read_bytes() == _build_manifest(directory)
    )


def _check_output_directory(directory: Path) -> None:
    """Raise `UserError` unless `directory` is new, empty or an unmodified export."""
    if directory.is_symlink():
        raise UserError(f"{directory} is a symbolic link. Name a new directory with --output.")
    if not directory.exists():
        return
    if not directory.is_dir() or (
        any(directory.iterdir()) and not _is_unmodified_export(directory)
    ):
        raise UserError(
            f"{directory} exists and is not an unmodified output of `heedful export`. "
            "Name a new directory with --output."
        )


def _to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def _copy_linear(spec: Any, linear: Any) -> None:
    spec.weight = _to_numpy(linear.weight)
    if linear.bias is not None:
        spec.bias = _to_numpy(linear.bias)


def _copy_norm(spec: Any, norm: Any) -> None:
    spec.gamma = _to_numpy(norm.weight)
    if isinstance(norm, nn.LayerNorm):
        spec.beta = np.zeros_like(spec.gamma) if norm.bias is None else _to_numpy(norm.bias)


def _copy_attention(
    spec: Any, attention: MultiHeadAttention, norm: nn.Module, *projections: nn.Module
) -> None:
    _copy_norm(spec.layer_norm, norm)
    for linear_spec, linear in zip(spec.linear, (*projections, attention.output), strict=True):
        _copy_linear(linear_spec, linear)
    if attention.config.attention_scale:
        spec.queries_scale = np.float32(attention.config.attention_scale)


def _copy_block(spec: Any, block: Any) -> None:
    attention, norm = block.self_attention, block.self_attention_residual.norm
    _copy_attention(spec.self_attention, attention, norm, attention.query_key_value)
    if attention := block.cross_attention:
        norm = block.cross_attention_residual.norm
        _copy_attention(spec.attention, attention, norm, attention.query, attention.key_value)
    feed_forward = block.feed_forward
    _copy_norm(spec.ffn.layer_norm, block.feed_forward_residual.norm)
    _copy_linear(spec.ffn.linear_0, feed_forward.gate_projection or feed_forward.up_projection)
    if feed_forward.gate_projection:
        _copy_linear(spec.ffn.linear_0_noact, feed_forward.up_projection)
    _copy_linear(spec.ffn.linear_1, feed_forward.down_projection)


def _copy_stack(spec: Any, stack: TransformerStack, config: TransformerConfig) -> None:
    if isinstance(stack.positions, nn.Embedding):
        spec.position_encodings.encodings = _to_numpy(stack.positions.weight)
    elif stack.positions:
        spec.position_encodings.encodings = _to_numpy(stack.positions(torch.arange(POSITION_COUNT)))
    elif config.positions == "none":  # without a table, CTranslate2 would add its own sinusoids
        spec.position_encodings.encodings = np.zeros((POSITION_COUNT, config.width), np.float32)
    if config.final_norm:
        _copy_norm(spec.layer_norm, stack.norm)
    for layer_spec, block in zip(spec.layer, stack.blocks, strict=True):
        _copy_block(layer_spec, block)
        if config.positions == "relative":
            table = stack.get_parameter("position_bias.embedding.weight")
            attention_spec = layer_spec.self_attention
            attention_spec.relative_attention_bias = _to_numpy(table)
            attention_spec.relative_attention_max_distance = np.int32(config.relative_max_distance)


def _build_spec(network: Translator, pieces: list[str]) -> Any:
    """Return CTranslate2's specification of `network`, whose vocabulary is `pieces`."""
    try:
        from ctranslate2 import specs
    except ImportError:
        raise UserError("Exporting needs CTranslate2: pip install ctranslate2") from None

    config = network.config
    gelu = "GELUTanh" if config.gelu_approximation == "tanh" else "GELU"
    activations = {"relu": "RELU", "gelu": gelu, "geglu": gelu, "silu": "SWISH", "swiglu": "SWISH"}
    options = {
        "num_heads": config.heads,
        "num_heads_kv": config.resolved_kv_heads,
        "head_dim": config.resolved_head_width,
        "pre_norm": config.norm == "pre",
        "rms_norm": config.norm_type == "rms",
        "no_final_norm": not config.final_norm,
        "activation": specs.Activation[activations[config.activation]],
        "ffn_glu": config.is_gated,
        "relative_attention_bias": config.positions == "relative",
        "rotary_dim": 0 if config.positions == "rotary" else None,  # 0 rotates all features
        "rotary_interleave": False,
        "rotary_base": config.rotary_base,
    }
    spec = specs.TransformerSpec(
        specs.TransformerEncoderSpec(len(network.encoder.blocks), **options),
        specs.TransformerDecoderSpec(len(network.decoder.blocks), **options),
    )
    _copy_stack(spec.encoder, network.encoder, config)
    _copy_stack(spec.decoder, network.decoder, config)
    embeddings, (weight, bias) = (
        _to_numpy(network.embedding.weight),
        network.output.get_active_parameters(),
    )
    spec.encoder.embeddings[0].weight = embeddings
    spec.decoder.embeddings.weight = embeddings[: len(weight)]
    spec.decoder.projection.weight = _to_numpy(weight)
    # A large negative bias masks the special tokens, as our decoding does.
    bias = torch.zeros(len(weight)) if bias is None else bias.cpu()
    spec.decoder.projection.bias = _to_numpy(bias.index_fill(0, torch.arange(END), -1e4))

    spec.register_source_vocabulary(pieces)
    spec.register_target_vocabulary(pieces[: len(weight)])
    spec.config.add_source_eos = True
    spec.config.layer_norm_epsilon = config.norm_eps
    spec.validate()
    spec.optimize()
    return spec


def export_ctranslate2(model: TranslationPredictor, output_directory: Path) -> Path:
    """Write `model` for CTranslate2, with its SentencePiece model, and return the directory.

    `output_directory` must be new, empty or an unmodified export, which is replaced.
    """
    _check_architecture(model.metadata.network)
    _check_output_directory(output_directory)
    spec = _build_spec(model.network, model.tokenizer.pieces(range(len(model.tokenizer))))
    with write_atomically(output_directory.absolute()) as partial_directory:
        partial_directory.mkdir()
        spec.save(str(partial_directory))
        model.tokenizer.save(partial_directory)
        if prefix := model.tokenizer.encode_prefix(model.metadata.prefix):
            pieces = json.dumps(model.tokenizer.pieces(prefix))
            (partial_directory / "prefix.json").write_text(pieces)
        (partial_directory / MANIFEST).write_bytes(_build_manifest(partial_directory))
    return output_directory
