"""The decoding options, and their validation."""

import math
from dataclasses import dataclass

from heedful.errors import UserError
from heedful.tasks.translation.spans.glossary import GlossarySource

MAX_BEAM = 200
MAX_ROUNDS = 1000


@dataclass
class DecodingConfig:
    """The keyword arguments of `translate`, `n_best` and `translate_file`.

    `heedful translate` has the same options: `top_p=0.9` is `--top-p 0.9`, and
    `protect_spans=False` is `--no-protect-spans`.
    """

    beam: int = 5
    """The beam size. 1 is greedy decoding. For a parallel decoder, the number of candidate
    lengths."""
    fast: bool = False
    """Trade a little quality for speed: use int8 weights and a shortlist of tokens, and prune
    low-scoring hypotheses."""
    length_penalty: float | None = None
    """Rank hypotheses by `log_probability / length ** length_penalty`. By default, the run's
    `model.length_penalty`."""
    sample: bool = False
    """Sample each token instead of searching."""
    temperature: float = 1
    """Divide the logits by this value before sampling."""
    top_k: int | None = None
    """Sample from this many most probable tokens."""
    top_p: float = 1
    """Sample from the most probable tokens whose probabilities add up to this value."""
    seed: int = 0
    """The seed of sampling. A line's sample depends only on the seed and the line's number."""
    rounds: int | None = None
    """The number of passes of a parallel decoder. By default 4."""
    length: int | None = None
    """The output length of a parallel decoder, in tokens. By default, the model predicts it."""
    length_scale: float = 1
    """Multiply a parallel decoder's predicted length by this factor."""
    protect_spans: bool = True
    """Keep numbers, URLs, placeholders and tags, and remove runaway repetition. `False` returns the
    model's raw output."""
    glossary: GlossarySource | None = None
    """Terms whose translations are enforced: the path of a table, or a mapping from source terms to
    target terms."""
    prefix: str | None = None
    """Text to put before each source. By default, the model's own prefix."""
    cuda_graphs: bool = False
    """On a CUDA GPU, replay the decoder's step as a CUDA graph when the batch is small."""

    def check(self, parallel: bool, n_best: int | None = None) -> None:
        """Raise `UserError` if an option is out of range or does not apply to the decoder."""
        for name, is_valid, valid_range in (
            ("beam", 1 <= self.beam <= MAX_BEAM, f"from 1 to {MAX_BEAM}"),
            ("length_penalty", 0 <= (self.length_penalty or 0) <= 10, "from 0 to 10"),
            ("temperature", 0 < self.temperature < math.inf, "above 0"),
            ("top_p", 0 < self.top_p <= 1, "above 0 and at most 1"),
            ("length_scale", 0 < self.length_scale < math.inf, "above 0"),
            ("top_k", self.top_k is None or self.top_k >= 1, "at least 1"),
            ("length", self.length is None or self.length >= 1, "at least 1"),
            (
                "rounds",
                self.rounds is None or 1 <= self.rounds <= MAX_ROUNDS,
                f"from 1 to {MAX_ROUNDS}",
            ),
        ):
            if not is_valid:
                raise UserError(f"{name}={getattr(self, name)} must be {valid_range}.")
        if n_best is not None and not 1 <= n_best <= self.beam:
            raise UserError(f"n_best={n_best} must be from 1 to beam={self.beam}.")
        if n_best is not None and self.sample:
            raise UserError(f"n_best={n_best} requires beam search, and cannot be sampled.")
        if self.glossary is not None and not self.protect_spans:
            raise UserError("A glossary requires span protection, which is turned off.")
        if not self.sample:
            self._require_defaults(("temperature", "top_k", "top_p"), "--sample (sample=True)")
        requirement = "model.decoder={}, but this model has model.decoder={}"
        if parallel:
            self._require_defaults(("sample",), requirement.format("stepwise", "parallel"))
        else:
            self._require_defaults(
                ("rounds", "length", "length_scale"), requirement.format("parallel", "stepwise")
            )

    def _require_defaults(self, names: tuple[str, ...], requirement: str) -> None:
        for name in names:
            if (value := getattr(self, name)) != getattr(DecodingConfig, name):
                raise UserError(f"{name}={value} requires {requirement}.")
