"""Training time and test MAE on NP's electricity prices, beside neuralforecast's NBEATSx.

Both libraries train once for each number of steps, on one thread. HEEDFUL_DATA must hold
epf/NP.csv.gz.
"""

import argparse

from forecast_accuracy import DATA_DIRECTORY, PRICE_TEST_DAYS, train_on_prices
from forecast_harness import call_peer
from harness import print_hardware

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--nbeatsx-steps", type=int, nargs="*", default=[100, 300, 1000])
parser.add_argument("--nbeatsx-batch", type=int, default=256)
parser.add_argument("--heedful-steps", type=int, nargs="*", default=[50, 100, 150, 250])
args = parser.parse_args()

print_hardware(threads=1)
for steps in args.nbeatsx_steps:
    result = call_peer(
        "neuralforecast",
        "train_nbeatsx",
        file=str((DATA_DIRECTORY / "epf" / "NP.csv.gz").absolute()),
        steps=steps,
        batch=args.nbeatsx_batch,
        test_days=PRICE_TEST_DAYS,
    )
    print(f"NBEATSx, {steps} steps: MAE {result['mae']:.3f}, {result['seconds']:.1f} s", flush=True)
for steps in args.heedful_steps:
    metrics = train_on_prices("NP", [f"trainer.max_steps={steps}"])
    # The time includes the refit on all rows, which the test MAE does not use. Both libraries'
    # times exclude the work outside the training loop: here, also the blend's linear regression.
    mae, seconds = metrics["test/mae"], metrics["train/seconds"]
    print(f"heedful, {steps} steps: MAE {mae:.3f}, {seconds:.1f} s", flush=True)
