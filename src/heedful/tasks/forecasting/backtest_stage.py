"""The stage after training: fit the blend on validation, test it, and write the results."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from heedful.console import log
from heedful.files import write_text
from heedful.spreadsheets import to_csv
from heedful.tasks.forecasting import plots
from heedful.tasks.forecasting.backtest import Backtest
from heedful.tasks.forecasting.calibration import fit_blend, fit_intervals
from heedful.tasks.forecasting.data.splits import count_fitted_rows
from heedful.tasks.forecasting.data.windows import Windows
from heedful.tasks.forecasting.datamodule import ForecastingDataModule
from heedful.tasks.forecasting.evaluation import score_backtest
from heedful.tasks.forecasting.importance import compute_covariate_importance
from heedful.tasks.forecasting.metadata import Blend
from heedful.tasks.forecasting.model import BlendedModel

IMPORTANCE_WINDOWS, CHRONOS_IMPORTANCE_WINDOWS = 2000, 64


@dataclass
class BacktestStage:
    """`run` sets the blend and the intervals of `model`, and fills `metrics` and `backtests`."""

    model: BlendedModel
    datamodule: ForecastingDataModule
    directory: Path
    metrics: dict[str, float] = field(default_factory=dict)
    backtests: list[Backtest] = field(default_factory=list)

    def run(self) -> None:
        splits, trainer = self.datamodule.splits, self.datamodule.config.trainer
        config, model = self.datamodule.model_config, self.model
        methods = list[str](config.blend_methods if config.blend else [])
        if model.regression_coefficients is None:
            methods = [name for name in methods if name != "regression"]
        methods += ["chronos"] * bool(model.member_directory)
        if windows := self._select_windows(splits.validation, trainer.limit_val_batches):
            self.backtests.append(backtest := Backtest(model, windows, splits.series, methods))
            model.metadata.blend = Blend()
            if config.blend:
                model.metadata.blend = fit_blend([backtest], config.blend_shrinkage)
            model.metadata.intervals = fit_intervals(model, [backtest])
            self.metrics |= score_backtest(backtest, "val", self.datamodule.data_config)[0]
            self._report_importance(windows)
        if windows := self._select_windows(splits.test, trainer.limit_test_batches):
            if not (config.refit_blend and self.backtests):
                methods = list(model.metadata.blend.weights)
            self._test(Backtest(model, windows, splits.series, methods))

    def calibrate_refitted(self, model: BlendedModel) -> None:
        """Set the blend and the intervals of `model`, which was trained on all rows after `run`."""
        config, metadata = self.datamodule.model_config, model.metadata
        metadata.blend = self.model.metadata.blend
        metadata.intervals = self.model.metadata.intervals
        if len(self.backtests) > 1:  # the scores are final, so the test rows may be used too
            if config.blend and config.refit_blend:
                metadata.blend = fit_blend(self.backtests, config.blend_shrinkage)
            metadata.intervals = fit_intervals(model, self.backtests)

    def _test(self, backtest: Backtest) -> None:
        self.backtests.append(backtest)
        metrics, by_series = score_backtest(backtest, "test", self.datamodule.data_config)
        self.metrics |= metrics
        self._write_csv("backtest.csv", backtest.to_frame())
        self._write_csv("backtest_scores.csv", by_series.round(6))
        names = by_series.sort_values("mase", ascending=False)["series"].tolist()
        path = self.directory / "plots" / "test.png"
        plots.plot_test(path, self.model, self.datamodule.splits, names)

    def _select_windows(self, windows: Windows, limit: float | None) -> Windows:
        """Return the unseen windows in `limit` batches, as Lightning's `limit_*_batches` count."""
        windows = self._select_unseen(windows)
        limit = int(self.datamodule.config.trainer.fast_dev_run) or limit
        if limit is None:
            return windows
        batches = windows.make_batches(None)
        if isinstance(limit, float):
            limit = max(int(limit * len(batches)), int(limit > 0))
        return windows.select(slice(sum(map(len, batches[:limit]))))

    def _select_unseen(self, windows: Windows) -> Windows:
        """Leave out the windows whose targets the model of `model.start_from` was fitted on."""
        if not (earlier := self.datamodule.earlier_model):
            return windows
        cutoffs, splits = earlier.metadata.training_cutoffs, self.datamodule.splits
        counts = [count_fitted_rows(x, cutoffs.get(x.name, (0, None))) for x in splits.series]
        unseen = windows.select(windows.origins >= np.array(counts)[windows.series])
        if seen_count := len(windows) - len(unseen):
            split = "test" if windows is splits.test else "validation"
            log.warning(
                f"{seen_count:,} of the {len(windows):,} {split} windows are not scored, because "
                "the model of model.start_from was trained on their rows."
            )
        return unseen

    def _report_importance(self, windows: Windows) -> None:
        count = CHRONOS_IMPORTANCE_WINDOWS if self.datamodule.is_chronos else IMPORTANCE_WINDOWS
        if importance := compute_covariate_importance(self.model, windows, count):
            frame = pd.DataFrame(importance.items(), columns=["covariate", "error_increase"])
            self._write_csv("covariate_importance.csv", frame.round(4))
            text = ", ".join(f"{name!r} {value:+.1%}" for name, value in importance.items())
            log.info(f"The network's validation error if a covariate is shuffled: {text}.")

    def _write_csv(self, name: str, frame: pd.DataFrame) -> None:
        """Write `frame` with a byte-order mark, which Excel needs to detect UTF-8."""
        write_text(self.directory / name, "\ufeff" + to_csv(frame))
