"""Training through graphs, simulated on the CPU. tests/test_gpu.py records real ones."""

import pytest
from helpers import DESCENT, TABLE, UNEVEN, assert_runs_close, write_table
from simulated_graphs import SimulatedRecorder

from heedful.training import cuda_graphs

SCHEDULE = ["scheduler=linear", "trainer.gradient_clip_val=0.5"]


@pytest.fixture
def simulate_graphs(monkeypatch):
    monkeypatch.setattr(cuda_graphs, "GraphRecorder", SimulatedRecorder)
    monkeypatch.setattr(cuda_graphs, "can_use_cuda_graphs", lambda _, config: config.cuda_graphs)
    monkeypatch.setattr(SimulatedRecorder, "replay_count", 0)


@pytest.mark.parametrize(
    "recipe",
    [
        [*UNEVEN, "model.both_directions=0.9", "trainer.accumulate_grad_batches=2"],
        pytest.param(
            [*UNEVEN, "optimizer.name=muon", "optimizer.lr=0.01", "model.consistency=1"],
            marks=pytest.mark.slow,
        ),
        pytest.param(
            [*TABLE, *DESCENT, "model.head_dropout=0", "model.ensemble=3"], marks=pytest.mark.slow
        ),
    ],
)
def test_graphs_equal_eager_training(train, simulate_graphs, recipe):
    write_table()
    expected = train(*recipe, *SCHEDULE, "cuda_graphs=false")
    assert not SimulatedRecorder.replay_count
    assert_runs_close(train(*recipe, *SCHEDULE, "cuda_graphs=true"), expected)
    assert SimulatedRecorder.replay_count >= 5
