"""Refusing a model or a batch that cannot fit in memory."""

import pytest
from helpers import QUICK, SINE

from heedful import UserError


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([*QUICK, "model.width=16384"], "Lower model.width"),
        ([*SINE, "model.patch=1", "data.window=2000", "data.batch_size=9000"], "the batch size"),
    ],
)
def test_oversized_training_is_refused_with_an_estimate(train, monkeypatch, overrides, message):
    monkeypatch.setattr("heedful.training.memory.get_memory_bytes", lambda _: 4 * 10**9)
    with pytest.raises(UserError, match=rf"needs about [\d,.]+ GB.* has 4.0 GB.*{message}"):
        train(*overrides)
