"""neuralforecast's side of the benchmarks. It runs in its own virtualenv, without heedful."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import pandas as pd
from neuralforecast import NeuralForecast
from neuralforecast.models import NBEATSx
from pytorch_lightning import Callback

timestamps: list[float] = []  # global, because neuralforecast copies a model's callbacks


class TrainingTimer(Callback):
    """Measures the time from the start of training to the end of its last step."""

    def on_train_start(self, *_: Any) -> None:
        timestamps.append(time.perf_counter())

    on_train_batch_end = on_train_start


def train_nbeatsx(file: str, steps: int, batch: int, test_days: int) -> dict[str, float]:
    """Train NBEATSx once on electricity prices. Return the seconds and the day-ahead test MAE."""
    frame = pd.read_csv(file, names=["ds", "first", "second", "y"], header=0, parse_dates=["ds"])
    frame = frame.assign(unique_id="price", weekday=frame["ds"].dt.day_of_week)
    model = NBEATSx(
        h=24,
        input_size=168,
        futr_exog_list=["first", "second", "weekday"],
        scaler_type="robust",
        num_lr_decays=3,
        windows_batch_size=batch,
        max_steps=steps,
        val_check_steps=steps,
        accelerator="cpu",
        enable_progress_bar=False,
        logger=False,
        callbacks=[TrainingTimer()],
    )
    predictions = NeuralForecast([model], freq="h").cross_validation(
        frame, n_windows=test_days, step_size=24
    )
    mae = float((predictions["NBEATSx"] - predictions["y"]).abs().mean())
    return {"seconds": timestamps[-1] - timestamps[0], "mae": mae}


if __name__ == "__main__":
    function = {"train_nbeatsx": train_nbeatsx}[sys.argv[1]]
    Path(sys.argv[2]).write_text(json.dumps(function(**json.load(sys.stdin))))
