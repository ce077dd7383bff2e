"""Convert text to tokens and back. Subword, word and character vocabularies use SentencePiece."""

import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import batched, chain
from pathlib import Path
from typing import Any

import sentencepiece
lazy from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from heedful.errors import UserError

# In the order of PAD, UNKNOWN, START, MASK and END in the model.
SPECIAL_PIECES = ("<pad>", "<unk>", "<s>", "<mask>", "</s>")
SPACE = "▁"  # SentencePiece's marker for the start of a word
NONBREAKING_SPACES = "\u00a0\u2007\u202f"
# In a word vocabulary, each character of Han, kana, Thai and Lao is a word.
_CHARACTER_SCRIPTS = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff\u3040-\u30ff\u0e00-\u0eff"
_WORD = re.compile(rf"{SPACE}?[^\W{_CHARACTER_SCRIPTS}]+|{SPACE}?[^{SPACE}]")
_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]")
_FILE_NAMES = ("tokenizer.model", "target_tokenizer.model")
_WHITESPACE = re.compile(r"\s+")


def normalize_text(line: str, keep_nonbreaking_spaces: bool = False) -> str:
    """Apply NFC, remove invisible characters and collapse whitespace. Nothing else changes."""
    if line.isprintable():  # so its only whitespace character is U+0020
        return " ".join(unicodedata.normalize("NFC", line).split())
    line = unicodedata.normalize("NFC", _INVISIBLE.sub("", line))
    return _collapse_whitespace(line) if keep_nonbreaking_spaces else " ".join(line.split())


def _collapse_whitespace(text: str) -> str:
    """Reduce each run of whitespace to one space, which is non-breaking if the whole run is."""
    return _WHITESPACE.sub(
        lambda run: " " if run[0].strip(NONBREAKING_SPACES) else run[0][0], text.strip()
    )


class Tokenizer:
    """A SentencePiece model. `model` is its serialised form, as in `tokenizer.model`.

    Marian segments targets with a second model, `target_model`, which has the same token ids.
    """

    def __init__(self, model: bytes, target_model: bytes | None = None) -> None:
        self.model, self.target_model = model, target_model
        self.processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.target_processor = self.processor
        if target_model:
            self.target_processor = sentencepiece.SentencePieceProcessor(model_proto=target_model)
        self._unknown_spaces = [
            space
            for space in NONBREAKING_SPACES
            if self.processor.piece_to_id(space) == self.processor.unk_id()
        ]

    @classmethod
    def load(cls, directory: Path) -> Tokenizer:
        """Read the files that `save` writes."""
        model_path, target_path = (directory / name for name in _FILE_NAMES)
        target_model = target_path.read_bytes() if target_path.is_file() else None
        return cls(model_path.read_bytes(), target_model)

    def save(self, directory: Path) -> None:
        """Write `tokenizer.model` and, if there is a target model, `target_tokenizer.model`."""
        for name, model in zip(_FILE_NAMES, (self.model, self.target_model), strict=True):
            if model:
                (directory / name).write_bytes(model)

    def __len__(self) -> int:
        return len(self.processor)

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        """Return each line's tokens. A non-breaking space outside the vocabulary is a space."""
        return self._encode(lines, self.processor)

    def encode_targets(self, lines: Sequence[str]) -> list[list[int]]:
        """Return the tokens of each line in the target language."""
        return self._encode(lines, self.target_processor)

    def encode_prefix(self, prefix: str) -> list[int]:
        """Return the tokens that precede each source. A tag such as `>>fra<<` is one token."""
        token = self.processor.piece_to_id(prefix.strip())
        is_tag = prefix.startswith(">>") and token != self.processor.unk_id()
        return [token] if is_tag else self.encode([prefix.strip()])[0]

    def _encode(self, lines: Sequence[str], processor: Any) -> list[list[int]]:
        for space in self._unknown_spaces:
            lines = [line.replace(space, " ") for line in lines]
        if len(lines) < 10:  # for a list, SentencePiece first starts a thread
            return list(map(processor.encode, lines))
        return processor.encode(list(lines), num_threads=-1 if len(lines) > 2000 else 1)

    def decode(self, tokens: Sequence[int]) -> str:
        """Return the text of `tokens`."""
        text = self.target_processor.decode(list(tokens))
        return normalize_text(text, keep_nonbreaking_spaces=True)

    def pieces(self, tokens: Iterable[int]) -> list[str]:
        """Return the vocabulary entry of each token."""
        return [self.processor.id_to_piece(token) for token in tokens]

    def reorder_by_usage(self, lines: Sequence[str]) -> Tokenizer:
        """Renumber the pieces, so that those in `lines` directly follow the special pieces."""
        used = set(range(len(SPECIAL_PIECES)))
        for block in batched(lines, 20_000, strict=False):
            used.update(*self.encode(block))
        return self._select_tokens(sorted(range(len(self)), key=lambda token: token not in used))

    def _select_tokens(self, tokens: Iterable[int]) -> Tokenizer:
        model = ModelProto.FromString(self.model)
        pieces = [model.pieces[token] for token in tokens]
        model.ClearField("pieces")
        model.pieces.extend(pieces)
        return Tokenizer(model.SerializeToString())

    def _remove_rare_pieces(self, documents: Sequence[str], min_count: int) -> Tokenizer:
        """Keep characters, and the longer pieces that occur in `min_count` of the `documents`.

        Both halves of a kept piece occur at least as often, so BPE can still reach it.
        """
        # Only a word's first `min_count` documents matter, which shortens the text to search.
        word_counts: Counter[str] = Counter()
        reduced_documents = []
        for document in documents:
            words = [word for word in set(document.split(" ")) if word_counts[word] < min_count]
            word_counts.update(words)
            reduced_documents.append(" " + " ".join(words) + "\n")
        text = "".join(reduced_documents)

        def is_frequent(piece: str) -> bool:
            start = 0
            for _ in range(min_count):
                if (start := text.find(piece.replace(SPACE, " "), start)) < 0:
                    return False
                start = text.index("\n", start)
            return True

        return self._select_tokens(
            token
            for token, piece in enumerate(self.pieces(range(len(self))))
            if token < len(SPECIAL_PIECES) or len(piece) == 1 or is_frequent(piece)
        )

    @classmethod
    def from_pieces(cls, pieces: Iterable[str]) -> Tokenizer:
        """Return a tokenizer that splits text into the fewest possible `pieces`."""
        model = ModelProto()
        types: Any = ModelProto.SentencePiece
        for piece in SPECIAL_PIECES:
            model.pieces.add(piece=piece, type=types.UNKNOWN if piece == "<unk>" else types.CONTROL)
        for piece in pieces:
            model.pieces.add(piece=piece, score=-1)
        model.normalizer_spec.name = "identity"
        return cls(model.SerializeToString())

    @classmethod
    def train(
        cls,
        lines: Sequence[str],
        kind: str,
        size: int,
        min_count: int = 1,
        documents: Sequence[str] | None = None,
    ) -> Tokenizer:
        """Learn a vocabulary. Every character is a token, so any other word can be spelled.

        Args:
            lines: The normalised training text.
            kind: `subword` (BPE), `word` or `character`.
            size: The maximum number of tokens.
            min_count: The number of documents in which a piece of several characters must occur.
            documents: The same text, grouped for `min_count`. By default, each line is one.
        """
        characters = sorted(set().union(*lines) - {" "} | {SPACE})
        if kind == "character":
            return cls.from_pieces(characters)
        min_size = len(SPECIAL_PIECES) + len(characters)
        if size < min_size:
            raise UserError(
                f"data.vocabulary_size={size} is too small: the text's characters alone need "
                f"{min_size}. Increase it, or leave it unset."
            )
        documents = documents or lines
        if kind == "word":
            counts = Counter(chain.from_iterable(map(_split_words, lines)))
            words = [word for word, _ in counts.most_common()]
            if min_count > 1:
                counts = Counter(word for text in documents for word in set(_split_words(text)))
                words = [word for word in words if counts[word] >= min_count]
            return cls.from_pieces([*characters, *words[: size - min_size]])
        # The trainer skips text such as "<s>", whose characters must still be tokens.
        tokenizer = cls(_train_bpe(chain(lines, characters), size))
        return tokenizer._remove_rare_pieces(documents, min_count) if min_count > 1 else tokenizer


def _split_words(line: str) -> list[str]:
    """Return the pieces of `line` for a word vocabulary, except single characters."""
    return [word for word in _WORD.findall(SPACE + line.replace(" ", SPACE)) if len(word) > 1]


def _train_bpe(lines: Iterable[str], size: int) -> bytes:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines,
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        max_sentence_length=1 << 16,
        pad_id=0,
        unk_id=1,
        bos_id=2,
        eos_id=4,
        control_symbols=["<mask>"],
        minloglevel=2,
    )
    return model.getvalue()
