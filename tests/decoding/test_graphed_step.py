"""The decoder's step on static tensors. tests/test_gpu.py records real graphs."""

import pytest
import torch
from helpers import build_small_model, sentences
from simulated_graphs import SimulatedRecorder

from heedful.decoding import graphed_step, incremental
from heedful.decoding.beam import beam_search
from heedful.decoding.incremental import IncrementalDecoder
from heedful.transformer.packing import Layout

OPTIONS = [{"positions": "rotary", "kv_heads": 2}, {"positions": "relative"}, {}]


@pytest.mark.parametrize("options", OPTIONS)
@torch.no_grad()
def test_graphed_beam_search_equals_eager(monkeypatch, options):
    model, source = build_small_model(**options).eval(), sentences(5, 2)

    def search():
        decoder = IncrementalDecoder(model, source, torch.tensor([6, 3]), beam=3, cuda_graphs=True)
        return [x for hypotheses in beam_search(decoder, n_best=3) for x in hypotheses]

    expected = search()
    monkeypatch.setattr(incremental, "should_use_graph", lambda *_: True)
    monkeypatch.setattr(graphed_step, "get_recorder", SimulatedRecorder)
    monkeypatch.setattr(SimulatedRecorder, "replay_count", 0)
    actual = search()
    assert SimulatedRecorder.replay_count >= 3
    assert [x.tokens for x in actual] == [x.tokens for x in expected]
    assert [x.score for x in actual] == pytest.approx([x.score for x in expected], abs=1e-5)


@torch.no_grad()
def test_step_reads_no_tensor_value_on_the_host():
    model = build_small_model(positions="alibi").eval().to("meta")
    layout = Layout.full(2, 5, torch.device("meta"))
    key_values = model.decoder.project_key_value(torch.empty(10, 16, device="meta"), layout)
    cache = graphed_step.KVCache(model.config, layout, beam=3)
    step = graphed_step.GraphedStep(model, key_values, cache, row_count=6, step_count=7)
    assert step.decode_all_rows().shape == (6, 16)
