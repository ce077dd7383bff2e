"""The ETT benchmark at four horizons: the test MSE and MAE, as means over seeds."""

import argparse
from statistics import mean

from forecast_harness import train
from harness import print_hardware

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", default=["ETTh1", "ETTh2"])
parser.add_argument("--seeds", type=int, default=1)
args = parser.parse_args()

print_hardware(threads=1)
for name in args.names:
    mean_errors = []
    for horizon in (96, 192, 336, 720):
        overrides = ("experiment=ett", f"data.name={name}", f"data.horizon={horizon}")
        runs = [train(*overrides, f"seed={seed}").metrics for seed in range(args.seeds)]
        mse, mae = (mean(run[key] for run in runs) for key in ("test/mse", "test/mae"))
        mean_errors.append(mse)
        print(f"{name} at {horizon}: MSE {mse:.4f}, MAE {mae:.4f}", flush=True)
    print(f"{name}: mean MSE {mean(mean_errors):.4f}")
