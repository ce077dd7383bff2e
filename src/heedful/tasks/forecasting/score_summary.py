"""The summary that a forecaster's run prints: its methods, and its scores beside the baselines."""

from heedful.tasks.forecasting.blending import BASELINES, METHOD_NAMES
from heedful.tasks.forecasting.data.config import SeriesConfig
from heedful.tasks.forecasting.model import BlendedModel


def format_score_summary(
    model: BlendedModel, tested_model: BlendedModel, scores: dict[str, float], data: SeriesConfig
) -> str:
    """Describe `model`, and compare the test `scores` of `tested_model` with the baselines'."""
    lines = [f"The forecast is made by {model.method}."]
    if model.metadata.blend.weights.keys() & BASELINES:
        lines[0] += " On held-out rows, no fitted method clearly beat it."
    if "test/mae" not in scores:
        return lines[0]
    weights = tested_model.metadata.blend.weights
    if weights != model.metadata.blend.weights:
        lines.append(f"The backtest used the blend of the validation rows: {tested_model.method}.")
    metric = "mase" if "test/mase" in scores else "mae"  # constant series have no MASE
    score = scores[f"test/{metric}"]
    lines.append(
        f"Its test MAE is {scores['test/mae']:.4g}"
        + (f", and its MASE is {score:.4g}." if metric == "mase" else ".")
    )
    for name in BASELINES[: 1 + (model.spec.season > 1)]:
        if name not in weights:
            baseline = scores[f"test/{name}_{metric}"]
            result = (
                "beats" if score < baseline else "ties with" if score == baseline else "LOSES to"
            )
            lines.append(
                f"It {result} {METHOD_NAMES[name]}, whose {metric.upper()} is {baseline:.4g}."
            )
    if noise_floor := scores.get("test/noise_floor"):
        lines.append(
            f"Its test MSE is {scores['test/mse'] / noise_floor:.3f} times the noise floor."
        )
    if data.test_rows and data.test_rows < model.spec.horizon:
        lines.append(
            f"There are too few rows to test more than the first {data.test_rows} steps of the "
            "horizon. At later steps, the intervals may be too narrow."
        )
    return "\n".join(lines)
