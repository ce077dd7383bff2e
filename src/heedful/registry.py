"""The tasks. A new built-in task is a package under `tasks/`, an entry here, and YAML in `conf/`.

Entries hold import paths, so that validating a config imports neither torch nor another task.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    """The parts of one task. Each path has the form that `pkgutil.resolve_name` takes."""

    recipe: str  # the `experiment=` that trains it on the user's own data
    model_config: str  # the schema of `model.*`
    data_configs: str  # the module that holds a schema of `data.*` for each `data.kind`
    pipeline: str  # a subclass of `training.pipeline.Pipeline`
    load: str  # `(model_directory, metadata)` to the object that `heedful.load` returns
    evaluate: str | None = None  # `(run_directory, config, overridden_keys, trust)` to metrics
    check_overrides: str | None = None  # `(model_config, overridden_keys)`, which may raise
    command: str | None = None  # the command that uses a trained model
    monitors: tuple[str, ...] = ()  # the values of `monitor`; empty allows any
    load_pretrained: str | None = None  # `storage.hub.PretrainedModel` to the result of `load`
    pretrained_architectures: tuple[str, ...] = ()  # values of `architectures` in config.json
    pretrained_files: tuple[str, ...] = ()  # files to download besides config.json and weights


# By `model.kind`.
TASKS = {
    "translator": Task(
        recipe="translate",
        model_config="heedful.tasks.translation.config:TranslatorConfig",
        data_configs="heedful.tasks.translation.data.config",
        pipeline="heedful.tasks.translation.pipeline:TranslationPipeline",
        load="heedful.tasks.translation.predictor:TranslationPredictor.load",
        evaluate="heedful.tasks.translation.evaluation:evaluate",
        check_overrides="heedful.tasks.translation.finetuning:check_overrides",
        command="translate",
        monitors=("val/loss", "val/bleu", "val/chrf", "val/exact_match", "val/token_accuracy"),
        load_pretrained="heedful.tasks.translation.pretrained.loading:load_pretrained",
        pretrained_architectures=(
            "MarianMTModel",
            "T5ForConditionalGeneration",
            "T5WithLMHeadModel",
        ),
        pretrained_files=(
            "spiece.model",
            "tokenizer.json",
            "source.spm",
            "target.spm",
            "vocab.json",
        ),
    ),
    "forecaster": Task(
        recipe="forecast",
        model_config="heedful.tasks.forecasting.config:ForecasterConfig",
        data_configs="heedful.tasks.forecasting.data.config",
        pipeline="heedful.tasks.forecasting.pipeline:ForecastingPipeline",
        load="heedful.tasks.forecasting.predictor:ForecastPredictor.load",
        evaluate="heedful.tasks.forecasting.evaluation:evaluate",
        check_overrides="heedful.tasks.forecasting.starting_point:check_overrides",
        command="forecast",
        monitors=("val/loss", "val/mse", "val/mae"),
        load_pretrained="heedful.tasks.forecasting.zero_shot:ZeroShotPredictor.load",
        pretrained_architectures=("Chronos2Model",),
    ),
    "custom": Task(
        recipe="custom",
        model_config="heedful.tasks.custom.config:CustomModelConfig",
        data_configs="heedful.tasks.custom.config",
        pipeline="heedful.tasks.custom.pipeline:CustomPipeline",
        load="heedful.tasks.custom.pipeline:load_module",
    ),
}
