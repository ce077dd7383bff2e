"""The norms, the throughput and the images that the loggers get."""

import io

import pytest
from helpers import QUICK, SINE
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from heedful.training.diagnostics import TimeBudget
from heedful.training.wandb_files import read_wandb_rows


def test_sgd_update_norm_is_the_rate_times_the_gradient_norm(train, monkeypatch):
    monkeypatch.setattr(TimeBudget, "is_available", True)
    sgd = ["optimizer._target_=torch.optim.SGD", "optimizer.lr=0.1", "optimizer.weight_decay=0"]
    sgd += ["optimizer.betas=null", "optimizer.momentum=null", "trainer.gradient_clip_val=0"]
    options = ["trainer.max_steps=5", "trainer.log_every_n_steps=2"]
    run = train(
        *QUICK, *sgd, *options, "trainer.accumulate_grad_batches=2", "logger.diagnostics=true"
    )
    events = EventAccumulator(str(run / "tensorboard")).Reload()

    def get_values(name):
        assert [x.step for x in events.Scalars(name)] == [1, 2, 4, 5]
        return [x.value for x in events.Scalars(name)]

    pairs = zip(get_values("train/lr"), get_values("diagnostics/gradient_norm"), strict=True)
    expected = [rate * norm for rate, norm in pairs]
    assert get_values("diagnostics/update_norm") == pytest.approx(expected, rel=1e-3)
    seconds = [
        n / x for n, x in zip((1, 1, 2, 1), get_values("diagnostics/steps_per_second"), strict=True)
    ]
    assert sum(seconds) == pytest.approx(run.metrics["train/seconds"], rel=1e-4)
    pairs = zip(seconds, get_values("diagnostics/targets_per_second"), strict=True)
    assert sum(x * rate for x, rate in pairs) == pytest.approx(
        run.metrics["train/tokens"], rel=1e-4
    )
    assert 50 < get_values("diagnostics/memory_mib")[-1] < 50_000
    # TensorBoard's first screen has the first two groups.
    groups = sorted({tag.split("/")[0] for tag in events.Tags()["scalars"]})
    assert groups[:2] == ["curves", "diagnostics"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "name"), [(QUICK, "attention"), ([*SINE, "data.points=600"], "forecast")]
)
def test_tensorboard_and_wandb_get_the_same_image(train, recipe, name):
    run = train(*recipe, "trainer.max_steps=2", "logger=both", plots=True)
    (event,) = EventAccumulator(str(run / "tensorboard")).Reload().Images(f"plots/{name}")
    (path,) = run.path.glob("wandb/offline-run-*/*.wandb")
    (row,) = [row for row in read_wandb_rows(path) if f"plots/{name}" in row]
    assert (event.step, row["trainer/global_step"]) == (2, 2)
    assert any("diagnostics/gradient_norm" in row for row in read_wandb_rows(path))
    (image_path,) = path.parent.glob(f"files/media/images/plots/{name}_*.png")
    image = Image.open(io.BytesIO(event.encoded_image_string))
    assert image.tobytes() == Image.open(image_path).tobytes()
    assert len(image.getcolors(2**24)) > 20


def test_time_budget_limits_a_task_to_its_share(monkeypatch):
    now = charged_seconds = 0
    monkeypatch.setattr("time.perf_counter", lambda: now)
    budget = TimeBudget(share=0.01, initial_seconds=2)
    for _ in range(1000):
        now += 1
        if budget.is_available:
            with budget.charge():
                now, charged_seconds = now + 1, charged_seconds + 1
    assert charged_seconds == pytest.approx(2 + 0.01 * now, abs=1)
