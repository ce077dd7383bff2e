"""Time and peak memory of the commands on 5 million rows in 10,000 series, with three covariates.

Arguments are overrides for `heedful train`.
"""

import sys

import numpy as np
import pandas as pd
from forecast_harness import ONE_THREAD
from harness import HEEDFUL, make_scratch_path, print_hardware, time_command, time_training

SERIES_COUNT, DAY_COUNT, HORIZON = 10_000, 500, 28
table_path, run_directory, output_path = (make_scratch_path() for _ in range(3))
random = np.random.default_rng(0)
dates = pd.date_range("2022-01-01", periods=DAY_COUNT + HORIZON).astype(str).tolist()
temperatures = random.normal(15, 5, len(dates)).round(1).tolist()
# The file is written one series at a time, because a child process inherits its parent's peak.
with table_path.open("w") as file:
    file.write("item,date,sales,price,event,temperature\n")
    for item in range(SERIES_COUNT):
        weekly_factors = np.resize(random.uniform(0.6, 1.4, 7), len(dates))
        levels = np.exp(random.normal(3, 1) + random.normal(0, 0.02, len(dates)).cumsum())
        prices, is_promotion = random.integers(8, 12, len(dates)), random.random(len(dates)) < 0.1
        sales = random.poisson(weekly_factors * levels * (1 + is_promotion) * 10 / prices).tolist()
        sales[-HORIZON:] = [""] * HORIZON
        events = np.where(is_promotion, "promotion", "none").tolist()
        rows = zip(dates, sales, prices.tolist(), events, temperatures, strict=True)
        file.writelines(f"item{item},{','.join(map(str, row))}\n" for row in rows)

print_hardware(threads=1)
overrides = ["experiment=forecast", f"data.file={table_path}", "data.target=sales", "threads=1"]
overrides += [f"data.horizon={HORIZON}", f"hydra.run.dir={run_directory}", *sys.argv[1:]]
training, metrics = time_training(*overrides, env=ONE_THREAD)
print(f"train: {training.seconds:.0f} s, peak {training.megabytes:,.0f} MB", flush=True)
print({key: round(value, 3) for key, value in metrics.items() if key.endswith(("mase", "_80"))})
command = [*HEEDFUL, "forecast", run_directory, table_path, "--output", output_path]
forecasting = time_command(command, env=ONE_THREAD)
print(f"forecast: {forecasting.seconds:.0f} s, peak {forecasting.megabytes:,.0f} MB")
print(f"{len(pd.read_csv(output_path)):,} rows of forecast")
