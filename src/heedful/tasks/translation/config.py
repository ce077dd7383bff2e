"""The `model.*` keys of translators."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from heedful.config.base import AbsolutePath, BaseConfig, Count, Share
from heedful.config.model import Activation, Layers, ModelConfig, Positions
from heedful.storage.hub import ModelName
from heedful.tasks.resolvers import register_resolvers

register_resolvers()


class NoiseConfig(BaseConfig):
    """Replaces some inputs of a stepwise decoder in training, so that it learns to recover from
    errors."""

    rate: Annotated[float, Field(ge=0, le=1)] = 0
    """The fraction of the decoder's input tokens that is replaced at the end of training."""
    source: Literal["random", "predicted"] = "random"
    """Replace them with random tokens, or with the model's own predictions."""
    schedule: Literal["constant", "linear", "exponential", "inverse_sigmoid"] = "constant"
    """`constant` uses `rate` from the first step. The other schedules rise from 0 to `rate`."""


class TranslatorConfig(ModelConfig):
    """The `model.*` keys of a translator."""

    kind: Literal["translator"] = "translator"
    """The task of the model."""
    decoder_layers: Layers | None = None
    """The number of decoder blocks."""
    positions: Positions | None = "sinusoidal"
    activation: Activation | None = "relu"
    decoder: Literal["stepwise", "parallel"] = "stepwise"
    """`stepwise` generates one token at a time (autoregressive). `parallel` predicts all tokens at
    once and refines them (mask-predict)."""
    tie_embeddings: bool = True
    """Share one matrix between the embeddings and the output layer."""
    output_vocabulary: Literal["targets", "all"] = "targets"
    """With `targets`, the model can output only tokens that occur in the training targets, which is
    faster than `all`."""
    max_length: Annotated[int, Field(ge=8, le=100_000)] = 1024
    """The longest sequence, in tokens, with `positions=learned`. Other values have no limit."""
    attention_dropout: Share | None = 0
    activation_dropout: Share | None = 0
    label_smoothing: Share | None = 0.1
    """The label smoothing of the training loss. `val/loss` is the plain cross-entropy for each
    token."""
    consistency: Annotated[float, Field(ge=0)] | None = 0
    """The weight of a loss between two dropout samples of each batch, as in R-Drop. It doubles the
    cost of a step."""
    gradient_threshold: Share = 0
    """The gradient of the loss ignores each token whose probability is below this fraction of the
    most probable token's. This makes a step faster on a CPU if the vocabulary is large. With
    `model=auto`, it is 0.001 for a published model."""
    noise: NoiseConfig = Field(default_factory=NoiseConfig)
    token_dropout: Share | None = 0
    """The fraction of source tokens and decoder inputs that is masked in training."""
    subword_dropout: Share | None = 0
    """The approximate fraction of tokens that is split into two smaller tokens, at random in each
    step. The targets of a parallel decoder are not split."""
    both_directions: Share | None = 0
    """During this first fraction of training, every second step translates from target to source.
    The two languages must be distinguishable by their text."""
    glancing: Annotated[float, Field(ge=0, le=1)] = 0.5
    """In training, a parallel decoder receives this many target tokens as input for each token that
    its first pass gets wrong. The ratio falls by 40% over the course of training."""
    length_penalty: Annotated[float, Field(ge=0)] | None = 1
    """Beam search ranks hypotheses by `log_probability / length ** length_penalty`. Larger values
    give longer translations."""
    vectors: AbsolutePath | None = None
    """A file of word vectors, in the text format of word2vec or GloVe, that initializes the
    embeddings."""
    freeze_vectors: bool = False
    """Do not train the embeddings that came from `vectors`."""
    start_from: ModelName | None = None
    """The model to fine-tune: a run, a copy of its `model/`, or a published model such as
    `hf:google-t5/t5-small`."""
    prefix: Annotated[str, Field(max_length=200)] | None = None
    """Text to put before each source, such as T5's task or a language tag. In fine-tuning, the
    default comes from the earlier model."""
    extend_vocabulary: bool = True
    """In fine-tuning, add the new corpus's characters and frequent subwords to the vocabulary."""
    replay: Annotated[float, Field(ge=0, le=0.95)] | None = None
    """In fine-tuning, the fraction of each batch that comes from the earlier model's domain, so
    that the model does not forget it. The default depends on the earlier model."""
    replay_file: AbsolutePath | None = None
    """A file of sentence pairs from the earlier domain, to replay instead of the earlier run's
    data."""
    lora_rank: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Fine-tune low-rank updates of this rank instead of all weights. They are merged into the
    saved weights."""
    distill_from: Annotated[
        Literal["auto"] | ModelName | None, Field(union_mode="left_to_right")
    ] = None
    """Replace the training targets with the translations of this run or published model. `auto`
    first trains a stepwise teacher."""
    teacher_epochs: Count = 6
    """The number of epochs of the teacher that `distill_from=auto` trains."""

    @model_validator(mode="after")
    def check_translator(self) -> Self:
        if self.layers:
            self.decoder_layers = self.layers
        if self.freeze_vectors and not self.vectors:
            raise ValueError("model.freeze_vectors needs model.vectors=FILE")
        if self.vectors and self.start_from:
            raise ValueError("give model.vectors or model.start_from, not both")
        for key in ("replay", "replay_file", "lora_rank"):
            if getattr(self, key) and not self.start_from:
                raise ValueError(f"model.{key} applies to fine-tuning. Set model.start_from too")
        return self

    def get_network_options(self) -> dict[str, Any]:
        """The keyword arguments of `Translator`."""
        own = {"decoder_layers", "decoder", "tie_embeddings", "max_length"}
        return self.model_dump(include=set(ModelConfig.model_fields) - {"kind", "layers"} | own)
