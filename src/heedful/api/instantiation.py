"""A recipe's LightningModule and LightningDataModule, for a `Trainer` of the user's own."""

from os import PathLike

from lightning import LightningDataModule, LightningModule

from heedful.config.compose import open_composer, to_config
from heedful.config.overrides import quote_override
from heedful.experiments.pipeline import prepare


def instantiate(
    *overrides: str, config_dir: str | PathLike[str] | None = None
) -> tuple[LightningModule, LightningDataModule]:
    """Read a recipe's data and build its Lightning objects, for a `Trainer` of your own.

    The module has the recipe's optimizer and scheduler. The schedule spans the steps of your
    `Trainer`. `module.config.trainer` holds the recipe's own length and intervals.

    Args:
        *overrides: Config overrides, as for `train`.
        config_dir: A directory of your own config files, laid out like `conf/`.

    Returns:
        `(module, datamodule)`.
    """
    with open_composer(config_dir) as hydra:
        config = to_config(hydra.compose([quote_override(override) for override in overrides]))
    pipeline = prepare(config)
    return pipeline.build_module(), pipeline.datamodule
