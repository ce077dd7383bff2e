"""A trained translator: lines of text in, lines of text out."""

import hashlib
import math
import random
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from heedful.console import log
from heedful.data.text.segmentation import split_sentences
from heedful.data.text.tokenizer import Tokenizer, normalize_text
from heedful.decoding.alignment import compute_attention
from heedful.decoding.beam import beam_search
from heedful.decoding.greedy import Sampling, greedy_search
from heedful.decoding.incremental import Hypothesis, IncrementalDecoder, Shortlist
from heedful.decoding.mask_predict import mask_predict
from heedful.decoding.quantization import quantize_translator
from heedful.decoding.repetition import collapse_repetitions, has_repetition
from heedful.errors import UserError
from heedful.storage.migrations import rename_keys
from heedful.storage.models import load_weights, wrap_read_errors, write_model
from heedful.system.memory import reuse_freed_memory
from heedful.system.spin_wait import limit_spin_wait
from heedful.tasks.networks import resolve_network_options
from heedful.tasks.translation.alignment import Aligner
from heedful.tasks.translation.batching import decode_in_batches, pad_tokens
from heedful.tasks.translation.decoding_config import DecodingConfig
from heedful.tasks.translation.documents import is_document, translate_document
from heedful.tasks.translation.metadata import TranslatorMetadata
from heedful.tasks.translation.sentences import Output, join_n_best_lists, split_long_sentence
from heedful.tasks.translation.spans.detection import Span
from heedful.tasks.translation.spans.glossary import Glossary
from heedful.tasks.translation.spans.policy import SpanPolicy, infer_policy
from heedful.tasks.translation.spans.protection import translate_protected
from heedful.tasks.translation.spans.sentences import Sentence, SentenceParser
from heedful.tasks.translation.spans.vocabulary import Vocabulary
from heedful.transformer.config import CLASS_FIELDS
from heedful.transformer.translator import END, START, UNKNOWN, Translator

FAST_MARGIN = 1.5  # log-probability; tuned on validation data
MAX_ATTENTION_LENGTH = 100  # tokens
MIN_CHECKED_LENGTH = 8  # source tokens; a shorter sentence may well have a one-word translation


class Translation(NamedTuple):
    text: str
    score: float


class TranslationPredictor:
    """Translates text. `metadata` is `model.json`, and `lexicon` is `lexicon.safetensors`.

    A model that descends from a published one has no lexicon.
    """

    def __init__(
        self,
        network: Translator,
        tokenizer: Tokenizer,
        metadata: TranslatorMetadata,
        lexicon: dict[str, Tensor] | None = None,
    ) -> None:
        self.network, self.tokenizer = network, tokenizer
        self.metadata, self.lexicon = metadata, lexicon or {}
        self.vocabulary = Vocabulary(tokenizer)
        self._fast_network: tuple[object, Translator] | None = None  # after its cache key
        has_position_limit = network.config.positions == "learned"
        self.max_length = network.max_length - 1 if has_position_limit else 10_000

    @classmethod
    def load(cls, directory: Path, values: dict[str, Any]) -> TranslationPredictor:
        """Load a model directory, whose `model.json` has been read as `values`."""
        with wrap_read_errors(directory):
            metadata, tokenizer = TranslatorMetadata.from_json(values), Tokenizer.load(directory)
            network = Translator(len(tokenizer), **resolve_network_options(metadata.network))
            load_weights(network, directory, metadata.format)
            lexicon = load_file(directory / "lexicon.safetensors")
            lexicon = rename_keys(lexicon, "lexicon", metadata.format)
            if not metadata.span_policy:
                metadata.span_policy = infer_policy(tokenizer, lexicon["aligned_tokens"])
            return cls(network.eval(), tokenizer, metadata, lexicon)

    def save(self, directory: Path) -> None:
        """Write a model directory."""
        with write_model(directory, self.network, self.metadata.to_json()) as partial_directory:
            self.tokenizer.save(partial_directory)
            (partial_directory / "lexicon.safetensors").write_bytes(save(self.lexicon))

    def compute_fingerprint(self) -> str:
        """Return a hash of the tokenizer, the metadata and the weights."""
        digest = hashlib.sha256(self.tokenizer.model + repr(self.metadata).encode())
        for weight in self.network.parameters():
            digest.update(weight.detach().cpu().numpy().tobytes())
        return digest.hexdigest()

    def to(self, device: str | torch.device) -> TranslationPredictor:
        """Move the network to `device`, and return this predictor."""
        kind = torch.device(device).type
        if not torch.get_device_module(kind).is_available():
            raise UserError(f"torch {torch.__version__} finds no {kind} device here. Use the CPU.")
        self.network.to(device)
        return self

    def translate(
        self, lines: str | Iterable[str], beam: int = 5, fast: bool = False, **options: Any
    ) -> Any:
        """Translate each line, or one string. `options` are the fields of `DecodingConfig`."""
        if isinstance(lines, str):
            return self.translate([lines], beam, fast, **options)[0]
        return [best[0].text for best in self.search(lines, DecodingConfig(beam, fast, **options))]

    def translate_file(self, path: str | Path, encoding: str = "utf-8", **options: Any) -> str:
        """Return the SRT, VTT or PO file `path`, with its text translated."""
        if not is_document(path):
            raise UserError(f"{path} is not an SRT, VTT or PO file. Pass its lines to translate.")

        def translate_texts(texts: list[str]) -> list[str]:
            results = self.search(texts, DecodingConfig(**options), first_line=None)
            return [best[0].text for best in results]

        return translate_document(path, translate_texts, encoding)

    def n_best(self, lines: Iterable[str], n: int = 5, **options: Any) -> list[list[Translation]]:
        """Return up to `n` translations of each line with their scores, the best first."""
        lines = [lines] if isinstance(lines, str) else lines
        return self.search(lines, DecodingConfig(**{"beam": max(n, 5), **options}), n)

    @reuse_freed_memory()
    def search(
        self,
        lines: Iterable[str],
        config: DecodingConfig,
        n: int | None = None,
        first_line: int | None = 0,
        warn: bool = True,
    ) -> list[list[Translation]]:
        """Return the best translation of each line or, if `n` is given, the `n` best.

        `first_line` is the index of the first of `lines` in the whole input, or None if they are
        not its lines. With `warn` and span protection, a suspiciously short output is reported.
        """
        config.check(self.network.parallel, n)
        texts = [normalize_text(line) for line in lines]
        policy = self.metadata.span_policy or SpanPolicy()
        sentences, origins = self._parse_lines(texts, config, policy)
        prefix = self._encode_prefix(config.prefix)

        def translate_sentences(sources: dict[int, str]) -> list[list[Output]]:
            # A sample depends on the seed and the line's index, not on its batch.
            seeds = [
                f"{config.seed} {(first_line or 0) + origins[i][0]} {origins[i][1]}"
                for i in sources
            ]
            removes_loops = config.protect_spans and not (policy.repeats_tokens or config.length)
            return self._translate_sentences(
                list(sources.values()), prefix, config, n, seeds, removes_loops
            )

        if config.protect_spans:
            align = Aligner(self.network, self.tokenizer, prefix).align_characters
            outputs = translate_protected(
                sentences, policy, self.vocabulary, translate_sentences, align
            )
        else:
            outputs = translate_sentences(dict(enumerate(x.spans[0].text for x in sentences)))

        results = [[Translation("", 0.0)] for _ in texts]
        for line_index, group in groupby(zip(origins, outputs, strict=True), lambda x: x[0][0]):
            n_best_lists = [n_best_list for _, n_best_list in group]
            results[line_index] = [
                Translation(x.text, x.score) for x in join_n_best_lists(n_best_lists)
            ]
            if warn and config.protect_spans and _is_too_short(n_best_lists, policy):
                label = "" if first_line is None else f"line {first_line + line_index + 1}, "
                log.warning(
                    f"The translation of {label}{texts[line_index][:60]!r} is suspiciously short."
                )
        return results

    def _parse_lines(
        self, texts: list[str], config: DecodingConfig, policy: SpanPolicy
    ) -> tuple[list[Sentence], list[tuple[int, int]]]:
        """Return all the sentences, and for each its line's index and its index in that line."""
        metadata = self.metadata
        glossary = None if config.glossary is None else Glossary.load(config.glossary)
        parser = SentenceParser(self.vocabulary, policy, glossary)
        max_unsplit_length = min(metadata.source_length_p99, metadata.max_source_length)
        sentences, origins = [], []
        for line_index, text in enumerate(texts):
            if not text:
                continue
            should_split = (
                not metadata.reads_paragraphs
                or len(self.tokenizer.encode([text])[0]) > max_unsplit_length
            )
            if config.protect_spans:
                parts = parser.parse_line(text, should_split)
            else:
                parts = [
                    Sentence([Span(x)]) for x in (split_sentences(text) if should_split else [text])
                ]
            sentences += parts
            origins += [(line_index, index) for index in range(len(parts))]
        return sentences, origins

    def _encode_prefix(self, prefix: str | None = None) -> list[int]:
        tokens = self.tokenizer.encode_prefix(self.metadata.prefix if prefix is None else prefix)
        if prefix not in (None, self.metadata.prefix) and UNKNOWN in tokens:
            choices = ", ".join(self.metadata.published_prefixes[:50]) or "none"
            raise UserError(f"The model cannot read prefix={prefix}. Its prefixes are: {choices}")
        return tokens

    def _translate_sentences(
        self,
        texts: list[str],
        prefix: list[int],
        config: DecodingConfig,
        n: int | None,
        seeds: list[str],
        removes_loops: bool,
    ) -> list[list[Output]]:
        """Return the n-best list of each text. A long one is decoded in several segments."""
        max_length = max(min(self.metadata.max_source_length, self.max_length - len(prefix)), 1)
        segments = [
            (index, segment)
            for index, tokens in enumerate(self.tokenizer.encode(texts))
            for segment in split_long_sentence(tokens, self.tokenizer, max_length)
        ]

        @torch.inference_mode()
        def decode(batch: list[int]) -> list[list[Hypothesis]]:
            sources = [prefix + segments[i][1] for i in batch]
            return self._decode(sources, config, n, [seeds[segments[i][0]] for i in batch])

        lengths = [len(prefix) + len(source) for _, source in segments]
        self._select_network(config)  # before the threads start, so that it is built once
        decoded = decode_in_batches(decode, lengths, config, self.network)
        parts: list[list[list[Output]]] = [[] for _ in texts]
        for (index, source), hypotheses in zip(segments, decoded, strict=True):
            outputs = []
            for tokens, score in hypotheses[: n or 1]:
                if removes_loops and has_repetition(tokens) and not has_repetition(source):
                    tokens = collapse_repetitions(tokens, self.vocabulary.digit_tokens)
                outputs.append(Output(self.tokenizer.decode(tokens), score, [(source, tokens)]))
            parts[index].append(outputs)
        return [join_n_best_lists(n_best_lists) for n_best_lists in parts]

    def _select_network(self, config: DecodingConfig) -> Translator:
        """Return the network to decode with: with `fast`, an int8 copy of the current weights."""
        has_custom_layers = any(self.metadata.network.get(key) for key in CLASS_FIELDS)
        if not config.fast or has_custom_layers:  # a user's layer may read a `Linear`'s weight
            return self.network
        cache_key = [(weight.data_ptr(), weight._version) for weight in self.network.parameters()]
        if not self._fast_network or self._fast_network[0] != cache_key:
            self._fast_network = cache_key, quantize_translator(self.network, not self.lexicon)
        return self._fast_network[1]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_fast_network": None}  # int8 layers cannot be pickled

    def _decode(
        self, sentences: list[list[int]], config: DecodingConfig, n: int | None, seeds: list[str]
    ) -> list[list[Hypothesis]]:
        limit_spin_wait()
        source = pad_tokens([[*x, END] for x in sentences], self.network.embedding.weight.device)
        shortlist = None
        if config.fast and self.lexicon:
            shortlist = Shortlist(
                *(self.lexicon[k].to(source.device) for k in ("frequent_tokens", "aligned_tokens"))
            )
        if self.network.parallel:
            return self._decode_parallel(source, config, n is not None, shortlist)
        ratio = self.metadata.length_ratio
        limits = source.new_tensor(
            [min(int(ratio * len(s)) + 10, self.max_length) for s in sentences]
        )
        decoder = IncrementalDecoder(
            self._select_network(config),
            source,
            limits,
            1 if config.sample else config.beam,
            shortlist,
            config.cuda_graphs,
        )
        if config.sample:
            count = int(limits.max()) + 1
            uniform_samples = [
                [rng.random() for _ in range(count)] for rng in map(random.Random, seeds)
            ]
            uniform = torch.tensor(uniform_samples, device=source.device)
            sampling = Sampling(config.temperature, config.top_k, config.top_p)
            return [[hypothesis] for hypothesis in greedy_search(decoder, sampling, uniform)]
        if config.beam == 1 and n is None:
            return [[hypothesis] for hypothesis in greedy_search(decoder)]
        penalty = config.length_penalty
        penalty = self.metadata.length_penalty if penalty is None else penalty
        margin = FAST_MARGIN if config.fast and n is None else math.inf
        return beam_search(decoder, penalty, n or 1, margin)

    def _decode_parallel(
        self, source: Tensor, config: DecodingConfig, scored: bool, shortlist: Shortlist | None
    ) -> list[list[Hypothesis]]:
        if config.length and config.length > self.max_length:
            raise UserError(
                f"length={config.length} exceeds this model's limit of {self.max_length}."
            )
        hypotheses = mask_predict(
            self._select_network(config),
            source,
            self.max_length,
            config.beam,
            config.rounds or 4,
            config.length,
            config.length_scale,
            scored,
            shortlist,
            halve=config.fast and not scored,
        )
        if config.length or config.length_scale != 1 or "repeatable_tokens" not in self.lexicon:
            return hypotheses
        # Adjacent positions, predicted in parallel, often select the same token. Keep a repeat
        # only if the training targets repeat that token too.
        is_repeatable = self.lexicon["repeatable_tokens"]

        def merge_repeats(tokens: list[int]) -> list[int]:
            return [
                t for i, t in enumerate(tokens) if not i or t != tokens[i - 1] or is_repeatable[t]
            ]

        return [[h._replace(tokens=merge_repeats(h.tokens)) for h in best] for best in hypotheses]

    def attention(self, text: str | None) -> dict[str, tuple[Tensor, list[str], list[str]]]:
        """Translate `text`, and return its `encoder`, `decoder` and `cross` attention.

        Each is the weights `[layers, heads, queries, keys]`, the query labels and the key labels.
        """
        (tokens,) = self.tokenizer.encode([normalize_text(text or "")])
        max_length = min(self.max_length, MAX_ATTENTION_LENGTH)
        if not 0 < len(tokens) <= max_length:
            raise UserError(f"Give a sentence of 1 to {max_length} tokens to draw.")
        tokens = self._encode_prefix() + tokens
        with torch.inference_mode():
            output = self._decode([tokens], DecodingConfig(), None, [])[0][0].tokens
        weights = compute_attention(self.network, tokens, output)
        target = [*output, END] if self.network.parallel else [START, *output]
        source_pieces = self.tokenizer.pieces([*tokens, END])
        input_pieces = self.tokenizer.pieces(target)
        output_pieces = self.tokenizer.pieces([*output, END])

        def stack_layers(stack: str, kind: str) -> Tensor:
            layers = [
                x for key, x in weights.items() if key.startswith(stack) and key.endswith(kind)
            ]
            if not layers:
                raise UserError(
                    f"The {stack} has no {kind}-attention to draw: model.block_class="
                    f"{self.metadata.network.get('block_class')} uses no such layer of heedful's."
                )
            return torch.cat(layers).cpu()

        return {
            "encoder": (stack_layers("encoder", "self"), source_pieces, source_pieces),
            "decoder": (stack_layers("decoder", "self"), output_pieces, input_pieces),
            "cross": (stack_layers("decoder", "cross"), output_pieces, source_pieces),
        }


def _is_too_short(n_best_lists: list[list[Output]], policy: SpanPolicy) -> bool:
    return any(
        len(source) >= MIN_CHECKED_LENGTH and len(output) < policy.min_length_ratio * len(source)
        for n_best_list in n_best_lists
        for source, output in n_best_list[0].segments
    )
