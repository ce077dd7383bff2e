import torch
from helpers import build_small_model, sentences
from torch.testing import assert_close

from heedful.storage.models import load_weights, write_model
from heedful.transformer.lora import add_lora, merge_lora


def test_lora_trains_only_low_rank_updates_and_merges_them(tmp_path):
    model, source, target = build_small_model(bias=True), sentences(4, 6), sentences(5, 3)
    initial_logits = model(source, target)
    initial_weights = {name: x.clone() for name, x in model.state_dict().items()}
    add_lora(model, rank=2)
    assert_close(model(source, target), initial_logits)

    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    for _ in range(3):
        model(source, target).square().mean().backward()
        optimizer.step()
    logits = model(source, target)
    assert not torch.allclose(logits, initial_logits, atol=1e-2)
    assert_close({name: model.state_dict()[name] for name in initial_weights}, initial_weights)

    with write_model(tmp_path / "model", model, {}):
        pass
    loaded = build_small_model(bias=True)
    load_weights(loaded, tmp_path / "model", 3)
    assert_close(loaded(source, target), logits, atol=1e-4, rtol=1e-4)
    merge_lora(model)
    assert_close(model.state_dict(), loaded.state_dict())
    name = "encoder.blocks.0.feed_forward.up_projection.weight"
    update = model.state_dict()[name] - initial_weights[name]
    assert torch.linalg.matrix_rank(update, atol=1e-5) == 2
