"""The choice of devices, with mocks in place of GPUs."""

import pytest
import torch
from helpers import QUICK

from heedful.config.compose import open_composer, to_config
from heedful.errors import UserError
from heedful.launch.pool import assign_resources
from heedful.system.devices import resolve_resources, select_accelerator


@pytest.fixture(scope="module")
def build_config():
    with open_composer() as config_composer:
        base = to_config(config_composer.compose([]))
    return lambda **keys: base.model_copy(update={"trainer": base.trainer.model_copy(update=keys)})


def mock_gpus(monkeypatch, count, initialize=lambda: None):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    for module in (torch.cuda, torch.cuda.random):
        monkeypatch.setattr(module, "_lazy_init", initialize)


@pytest.mark.parametrize(
    ("gpu_count", "requested", "expected"),
    [
        (4, "auto", 4),
        (4, -1, 4),
        (4, [1, 3], [1, 3]),
        (0, "auto", 2),
        (0, -1, 2),
        (0, [0, 1, 2], 3),
    ],
)
def test_devices_resolve_in_a_copy(build_config, monkeypatch, gpu_count, requested, expected):
    mock_gpus(monkeypatch, gpu_count)
    config = build_config(devices=requested)
    resolved = resolve_resources(config)
    assert (resolved.trainer.devices, resolved.threads >= 1) == (expected, True)
    assert (config.trainer.devices, config.threads) == (requested, None)
    assert select_accelerator(resolved) == ("cuda" if gpu_count else "cpu")


@pytest.mark.parametrize("requested", [3, [0, 2]])
def test_a_missing_device_is_refused(build_config, monkeypatch, requested):
    mock_gpus(monkeypatch, 2)
    with pytest.raises(UserError, match="only 2 GPUs"):
        select_accelerator(build_config(devices=requested))


def test_workers_get_separate_gpus(build_config, monkeypatch):
    mock_gpus(monkeypatch, 5)
    monkeypatch.setattr("heedful.launch.pool.version", lambda _: "2.16.0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,4,5,6,7")
    environments = assign_resources([build_config(devices=2)])
    assert [x["CUDA_VISIBLE_DEVICES"] for x in environments] == ["3,4", "5,6"]
    assert assign_resources([build_config(devices=[1, 2])]) == [{}]


@pytest.mark.parametrize(
    ("width", "gibibytes", "core_count", "expected"),
    [(128, 80, 16, 4), (512, 80, 16, 1), (128, 12, 16, 2), (128, 4, 16, 1), (128, 80, 6, 3)],
)
def test_small_jobs_share_a_gpu(build_config, monkeypatch, width, gibibytes, core_count, expected):
    mock_gpus(monkeypatch, 2)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("heedful.launch.pool.version", lambda _: "2.16.0")
    monkeypatch.setattr("heedful.system.devices.count_cores", lambda: core_count)
    monkeypatch.setattr("heedful.system.devices.get_gpu_memory_bytes", lambda: gibibytes * 2**30)
    config = build_config()
    config.model = config.model.model_copy(update={"width": width})
    environments = assign_resources([build_config(), config], "auto")
    assert [x["CUDA_VISIBLE_DEVICES"] for x in environments] == ["0", "1"] * expected
    assert [len(assign_resources([config], count)) for count in (1, 3)] == [2, 6]


def test_an_unusable_driver_falls_back_to_the_cpu(train, monkeypatch, capsys):
    def fail_to_initialize(*_):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    mock_gpus(monkeypatch, 1, fail_to_initialize)
    monkeypatch.setattr(torch._C, "_accelerator_getAccelerator", lambda: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "current_stream", fail_to_initialize)
    recipe = [*QUICK, "optimizer=adam", "trainer.max_steps=2"]
    for accelerator in ("cpu", "auto"):
        run = train(*recipe, f"trainer.accelerator={accelerator}")
        assert (run.status, run.environment["hardware"]["accelerator"]) == ("finished", "cpu")
        assert ("too old" in capsys.readouterr().err) == (accelerator == "auto")
    assert torch.cuda.is_available()
    with pytest.raises(UserError, match=r"no usable GPU.*too old"):
        train(*recipe, "trainer.accelerator=gpu")


def test_a_missing_gpu_is_named(cli, trained_reverse_run, monkeypatch):
    mock_gpus(monkeypatch, 0)
    for arguments in (
        ["train", "trainer=gpu"],
        ["translate", trained_reverse_run, "--device", "cuda"],
    ):
        status, _, err = cli(*arguments)
        assert (status, "finds no" in err) == (2, True)
