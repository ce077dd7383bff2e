"""Sums over the batches of a validation, and over all processes."""

from torch import Tensor, nn
from torchmetrics import SumMetric


class Totals(nn.Module):
    def __init__(self, *names: str) -> None:
        super().__init__()
        self.sums = {name: SumMetric(nan_strategy="disable") for name in names}
        self.registered_metrics = nn.ModuleList(self.sums.values())

    def add(self, **values: Tensor) -> None:
        for name, value in values.items():
            self.sums[name].update(value)

    def compute_and_reset(self) -> dict[str, float]:
        """Return the sums over all ranks, and reset them to zero."""
        totals = {}
        for name, metric in self.sums.items():
            metric.update(0.0)  # a process may have had no batch
            totals[name] = float(metric.compute())
            metric.reset()
        return totals
