"""A translator's `model.json`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from heedful.storage.migrations import FORMAT
from heedful.tasks.translation.spans.policy import SpanPolicy

PARAGRAPH_LENGTH = 150  # tokens; almost no single sentence is longer


@dataclass(kw_only=True)
class TranslatorMetadata:
    """All that inference needs besides the weights, the tokenizer and the lexicon.

    Lengths are in tokens. Their defaults are those of a published model.
    """

    network: dict[str, Any]  # the keyword arguments of `Translator`, with classes as import paths
    format: int = FORMAT
    length_penalty: float = 1.0
    length_ratio: float = 3.0  # with 10 more tokens, the limit of output length / source length
    source_length_p99: int = 100
    max_source_length: int = 200
    multi_sentence_sources: bool | None = None  # formats 1 and 2 do not record it
    prefix: str = ""  # precedes each source
    published_prefixes: list[str] = field(default_factory=list)  # each selects a target language
    pretrained_model: str | None = None  # the published model that this one descends from
    span_policy: SpanPolicy | None = None  # formats 1 and 2 do not record it

    @property
    def reads_paragraphs(self) -> bool:
        """Whether most training sources had several sentences."""
        if self.multi_sentence_sources is None:
            return self.source_length_p99 > PARAGRAPH_LENGTH
        return self.multi_sentence_sources

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        """Build the metadata from the contents of `model.json`."""
        values = {key: value for key, value in values.items() if key != "task"}
        if values.get("span_policy"):
            values["span_policy"] = SpanPolicy(**values["span_policy"])
        return cls(**values)

    def to_json(self) -> dict[str, Any]:
        """Return the contents of `model.json`."""
        return {"task": "translator", **asdict(self)}
