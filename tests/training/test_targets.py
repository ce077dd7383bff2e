"""Classes named by `_target_`, and the arguments of Lightning's `Trainer`."""

import inspect
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import NOISY, QUICK, SINE, assert_runs_equal, interrupt_at, scores, weights
from lightning import Trainer
from torch.testing import assert_close

import heedful
from heedful.config.training import TrainerConfig
from heedful.errors import SignalInterrupt, UserError

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
SCHEDULERS = "scheduler._target_=torch.optim.lr_scheduler"
CLASSIFIER = [
    *(
        "experiment=custom",
        "module._target_=my_task.Classifier",
        "data._target_=my_task.RepeatData",
    ),
    *("data.examples=300", "model.width=16", "trainer.max_epochs=3", "monitor=val/accuracy"),
]


@pytest.fixture(autouse=True)
def examples(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        ["module._target_=my_loss.FocalTranslation", "module.gamma=1"],
        ["callbacks.noise._target_=my_callback.GradientNoise", "callbacks.noise.scale=0.1"],
        ["optimizer._target_=torch.optim.SGD", "optimizer.momentum=0.5", "optimizer.nesterov=true"],
        ["optimizer._target_=torch.optim.AdamW", f"{SCHEDULERS}.OneCycleLR"],
        [
            *(f"{SCHEDULERS}.ReduceLROnPlateau", "scheduler.patience=0", "scheduler.threshold=0.5"),
            "trainer.val_check_interval=2",
        ],
    ],
    ids=["loss", "callback", "optimizer", "scheduler", "plateau"],
)
def test_target_changes_training_needs_trust_and_resumes_exactly(train, monkeypatch, overrides):
    with monkeypatch.context() as patch, pytest.raises(SignalInterrupt):
        interrupt_at(patch, 6)
        train(*NOISY, *overrides, "hydra.run.dir=run")
    with pytest.raises(UserError, match="--trust"):
        heedful.resume("run")
    expected = train(*NOISY, *overrides)
    assert_runs_equal(heedful.resume("run", trust=True), expected)
    assert scores(expected) != scores(train(*NOISY))


def test_optimizer_target_gets_only_overridden_options(train):
    recipe = [*QUICK, "optimizer._target_=torch.optim.SGD", "trainer.max_steps=1"]
    checkpoint = torch.load(train(*recipe) / "checkpoints/last.ckpt")
    (group,) = checkpoint["optimizer_states"][0]["param_groups"]
    assert (group["momentum"], group["weight_decay"]) == (0, 0)


@pytest.mark.parametrize("interrupted_batch", [4, 6])
def test_third_task_resumes_reproduces_and_loads(train, monkeypatch, interrupted_batch):
    expected = train(*CLASSIFIER)
    with monkeypatch.context() as patch, pytest.raises(SignalInterrupt):
        interrupt_at(patch, interrupted_batch)
        train(*CLASSIFIER, "hydra.run.dir=run")
    assert_runs_equal(heedful.resume("run", trust=True), expected)
    assert heedful.reproduce("run", trust=True).verdict == "Reproduced, bit for bit."
    accuracies = [row["val/accuracy"] for row in expected.curves["validations"]]
    assert (len(accuracies), expected.metrics["val/accuracy"]) == (3, max(accuracies))
    assert 0 < expected.metrics["test/accuracy"] < 1
    assert_close(heedful.load("run", trust=True).state_dict(), weights(expected))


def test_third_task_takes_the_model_and_the_length_of_another_recipe(train):
    run = train("experiment=reverse", *CLASSIFIER[1:4], "trainer.max_steps=3")
    assert (run.metrics["train/steps"], run.config["model"]["width"]) == (3, 64)
    assert "test/accuracy" in run.metrics


@pytest.mark.slow
def test_third_task_sweeps_and_compares():
    sweep = heedful.sweep(*CLASSIFIER, "trainer=cpu", "model.heads=1,2")
    table = heedful.compare(sweep)
    assert sorted(table["model.heads"]) == [1, 2]
    assert table["val/accuracy"].is_monotonic_decreasing


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["callbacks.x._target_=no.Such"], "Cannot import callbacks.x._target_"),
        (["callbacks.x._target_=collections.Counter"], "must give a Callback"),
        (["callbacks.x.scale=1"], "add _target_"),
        (
            ["callbacks.x._target_=my_callback.GradientNoise", "callbacks.x.scael=1"],
            "Did you mean callbacks.x.scale?",
        ),
        (["optimizer.lrr=1"], "Did you mean optimizer.lr?"),
        (["optimizer._target_=torch.optim.SGD", "optimizer.betas=[0.1,0.2]"], "no argument betas"),
        ([f"{SCHEDULERS}.StepLR"], "step_size"),
        (["module._target_=my_loss.FocalTranslation", "module.gama=1"], "module.gamma?"),
        (["data._target_=my_task.RepeatData"], "subclass of heedful.TranslationDataModule"),
        (["logger.extra.x._target_=no.Such"], "Cannot import logger.extra.x"),
        (["trainer.strategy=fsdp"], "not supported"),
        (["trainer.profilr=simple"], "Did you mean trainer.profiler?"),
        (["trainer.default_root_dir=../elsewhere"], "inside the run"),
    ],
)
def test_invalid_target_is_refused_before_the_run_starts(cli, overrides, message):
    status, _, error = cli("train", *QUICK, *overrides, "hydra.run.dir=run")
    assert (status, error.count("\n")) == (2, 1)
    assert message in error
    assert not Path("run").exists()


def test_every_trainer_argument_is_a_key():
    arguments = inspect.signature(Trainer).parameters.keys()
    assert arguments - TrainerConfig.model_fields.keys() == {"callbacks"}


@pytest.mark.parametrize(
    ("overrides", "steps", "validation_steps"),
    [
        (["trainer.fast_dev_run=true"], 1, [1]),
        (["trainer.max_steps=0"], 0, [0]),
        (
            ["trainer.max_steps=-1", "trainer.max_epochs=2", "trainer.num_sanity_val_steps=1"],
            8,
            [8],
        ),
        (["trainer.max_steps=-1", "trainer.max_time=00:00:00:00"], 0, [0]),
        (["trainer.max_epochs=5", "trainer.check_val_every_n_epoch=2"], 20, [8, 16, 20]),
        (["trainer.max_epochs=1", "trainer.val_check_interval=0.5"], 4, [2, 4]),
        (["trainer.max_epochs=3", "trainer.limit_train_batches=2"], 6, [6]),
        (["trainer.max_epochs=3", "trainer.overfit_batches=1"], 3, [3]),
        (["trainer.max_steps=2", "trainer.limit_val_batches=0", "trainer.logger=false"], 2, []),
        (["trainer.max_steps=2", "trainer.precision=64", "trainer.strategy=ddp"], 2, [2]),
        (["trainer.max_steps=2", "trainer.precision=bf16-true"], 2, [2]),
    ],
)
def test_trainer_arguments_have_lightnings_meaning(train, overrides, steps, validation_steps):
    run = train(*QUICK, "data.batch_size=64", *overrides)
    assert run.metrics["train/steps"] == steps
    assert [row["step"] for row in run.curves["validations"]] == validation_steps
    assert "test/chrf" in run.metrics


def test_profiler_and_loggers_write_into_the_run(train):
    extra = "logger.extra.table._target_=lightning.pytorch.loggers.CSVLogger"
    run = train(*SINE, "data.points=600", "trainer.profiler=simple", "logger=csv", extra)
    assert "training_step" in (run / "profile/fit-main.txt").read_text()
    tables = [pd.read_csv(path) for path in run.path.rglob("metrics.csv")]
    expected = [row["val/loss"] for row in run.curves["validations"]]
    assert [table["val/loss"].dropna().tolist() for table in tables] == [
        pytest.approx(expected)
    ] * 2


def test_best_weights_include_the_buffers_of_their_step(train, tmp_path):
    (tmp_path / "counting.py").write_text(
        "import heedful, torch\n"
        "class Counting(heedful.TranslationModule):\n"
        "    def __init__(self, *arguments):\n"
        "        super().__init__(*arguments)\n"
        "        self.network.register_buffer('step_count', torch.zeros(()))\n"
        "    def compute_loss(self, batch):\n"
        "        self.network.step_count += 1\n"
        "        return -super().compute_loss(batch)\n"
    )
    recipe = ["module._target_=counting.Counting", "trainer.val_check_interval=2"]
    run = train(*QUICK, *recipe, "trainer.max_steps=8")
    assert weights(run)["step_count"] == run.metrics["train/best_step"] < 8
