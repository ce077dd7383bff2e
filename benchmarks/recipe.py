"""One whole `heedful train`, from an empty cache: its time, its memory and its scores.

python benchmarks/recipe.py experiment=multi30k [OVERRIDE ...]
"""

import sys

from harness import build_empty_cache_environment, print_hardware, time_training

print_hardware()
result, metrics = time_training(*sys.argv[1:], env=build_empty_cache_environment())
print(f"the whole command: {result.seconds:.0f} s, {result.megabytes:.0f} MB")
for name, value in metrics.items():
    print(f"{name}: {value}")
