"""The direction in which a metric is ranked."""

import math
import re
from dataclasses import dataclass

from heedful.config.names import is_higher_better


@dataclass(frozen=True)
class Objective:
    """A metric to maximize, to minimize, or to bring close to `target`."""

    metric: str
    maximize: bool = False
    target: float | None = None

    @classmethod
    def from_metric(cls, metric: str, mode: str | None = None) -> Objective:
        """`mode` is "min" or "max". Without it, the metric's name decides."""
        if mode:
            return cls(metric, maximize=mode == "max")
        if level := re.search(r"(?:^|[/_])coverage_(\d+)$", metric):
            return cls(metric, target=int(level[1]) / 100)
        if re.search(r"(?:^|[/_])bias$", metric):
            return cls(metric, target=0)
        return cls(metric, maximize=is_higher_better(metric))

    def compute_cost(self, value: float) -> float:
        """Convert a value of the metric to a number that is lower for a better run."""
        if math.isnan(value):
            return math.inf
        if self.target is not None:
            return abs(value - self.target)
        return -value if self.maximize else value

    def describe(self) -> str:
        if self.target is not None:
            return f"closer to {self.target:g} is better"
        return "higher is better" if self.maximize else "lower is better"
