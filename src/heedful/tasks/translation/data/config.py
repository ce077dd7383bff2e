"""The `data.*` keys of corpora."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from heedful.config.base import AbsolutePath, Count, DataConfig

Vocabulary = Literal["subword", "word", "character"]
MAX_GENERATED_TOKENS = 200_000_000


class TextConfig(DataConfig):
    """The keys of every translation data set."""

    task = "translator"
    vocabulary: Vocabulary = "subword"
    """The type of token, for both languages. `subword` is BPE. With `word`, each Chinese character
    is a word."""
    vocabulary_size: Annotated[int, Field(ge=8, le=500_000)] | None = None
    """The largest number of tokens in the vocabulary. By default, it follows from the size of the
    corpus."""
    min_token_count: Count = 2
    """A word or subword becomes a token only if it occurs with this many distinct sources, so that
    a shared model contains no rare word."""
    max_length: Annotated[int, Field(ge=1, le=10_000)] = 250
    """Training pairs with more tokens than this on either side are dropped."""
    batch_size: Count | None = None
    """The number of random sentence pairs in one optimizer step. Overriding it clears the recipe's
    `batch_tokens`."""
    batch_tokens: Count | None = None
    """The number of target tokens in one optimizer step, from sentences of similar length.
    Overriding it clears the recipe's `batch_size`."""
    bleu_tokenizer: Literal["13a", "zh", "char", "intl", "none"] | None = None
    """sacreBLEU's tokenizer. By default `zh` for Chinese targets, `char` for other scripts without
    spaces, and otherwise `13a`."""
    protect_spans: bool = True
    """Keep numbers, URLs, placeholders and tags in the test translations, as `heedful translate`
    does. Validation never does."""


class GeneratedTextConfig(TextConfig):
    """The keys of generated sentence pairs."""

    vocabulary: Vocabulary = "word"
    min_token_count: Count = 1  # generated text is not private
    pairs: Annotated[int, Field(ge=1, le=10**7)] = 20_000
    """The number of training pairs."""
    held_out: Annotated[int, Field(ge=1, le=10**5)] = 1000
    """The number of validation pairs, and of test pairs. None of them occurs in training."""


class NumbersConfig(GeneratedTextConfig):
    """Generated pairs of English number words and Chinese numerals."""

    kind: Literal["numbers"] = "numbers"
    """The source of the data."""
    digits: Annotated[int, Field(ge=2, le=12)] = 10
    """The largest number of digits in a number."""


class TokensConfig(GeneratedTextConfig):
    """Generated sequences of random tokens."""

    kind: Literal["reverse", "random_tokens"] = "reverse"
    """The target is the reversed source (`reverse`), or is random too (`random_tokens`)."""
    shortest: Count = 1
    """The smallest number of tokens in a sequence."""
    longest: Annotated[int, Field(ge=1, le=10_000)] = 12
    """The largest number of tokens in a sequence."""

    @model_validator(mode="after")
    def check(self) -> Self:
        if self.shortest > self.longest:
            raise ValueError("data.shortest is greater than data.longest")
        if (self.pairs + 2 * self.held_out) * self.longest > MAX_GENERATED_TOKENS:
            raise ValueError(
                f"data.pairs times data.longest exceeds the limit of {MAX_GENERATED_TOKENS:,}"
            )
        self.max_length = max(self.max_length, self.longest)
        return self


class Multi30kConfig(TextConfig):
    """Multi30k's English and German image captions. They are downloaded on first use."""

    kind: Literal["multi30k"] = "multi30k"
    """The source of the data."""
    tokenised: bool = False
    """Use the lowercased and tokenized text, on which papers report their scores."""


class Iwslt14Config(TextConfig):
    """IWSLT14 German to English, in lower case and tokenised."""

    kind: Literal["iwslt14"] = "iwslt14"


class TextFilesConfig(TextConfig):
    """Your own sentence pairs."""

    kind: Literal["text"] = "text"
    """The source of the data."""
    file: AbsolutePath | None = None
    """A file with both languages: TSV, CSV, Excel, Parquet, JSON, TMX, XLIFF, PO or XML."""
    source: AbsolutePath | None = None
    """A file of source sentences, one on each line. Use it with `target`, instead of `file`."""
    target: AbsolutePath | None = None
    """A file of target sentences, aligned with `source`."""
    validation_file: AbsolutePath | None = None
    """The validation pairs. By default, they are held out from the training data."""
    validation_source: AbsolutePath | None = None
    """The validation sources, instead of `validation_file`."""
    validation_target: AbsolutePath | None = None
    """The validation targets, aligned with `validation_source`."""
    test_file: AbsolutePath | None = None
    """The test pairs. By default, they are held out from the training data."""
    test_source: AbsolutePath | None = None
    """The test sources, instead of `test_file`."""
    test_target: AbsolutePath | None = None
    """The test targets, aligned with `test_source`."""
    columns: Annotated[list[int | str], Field(min_length=2, max_length=2)] | None = None
    """The source and target columns, by index (`[1,0]`) or by name (`[en,zh]`). By default, they
    are inferred."""
    header: bool | None = None
    """Whether the first row holds column names. By default, it is inferred."""
    encoding: str = "utf-8"
    """The encoding of the files, as a Python codec name such as `gbk`. A byte-order mark overrides
    it."""
    nonbreaking_spaces: bool = True
    """Keep non-breaking spaces in targets, such as the one before `!` in French."""
    held_out: Count | None = None
    """The number of distinct sources in each held-out split. By default 5% of them, and at most
    1,000."""

    def get_files(self, split: str) -> list[str]:
        """Return a split's single file, its two aligned files, or an empty list."""
        prefix = "" if split == "train" else f"{split}_"
        file, source, target = (getattr(self, prefix + key) for key in ("file", "source", "target"))
        if (source or target) and (file or not (source and target)):
            raise ValueError(
                f"set either data.{prefix}file, or both data.{prefix}source and "
                f"data.{prefix}target. data.columns=[0,1] selects the columns of one file"
            )
        return [path for path in (file, source, target) if path]

    @model_validator(mode="after")
    def check(self) -> Self:
        train, _, _ = map(self.get_files, ("train", "validation", "test"))
        if not train:
            raise ValueError("set data.file=FILE, or data.source=FILE data.target=FILE")
        return self
