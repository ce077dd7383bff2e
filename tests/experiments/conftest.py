import pytest

from heedful.files import write_json, write_text
from heedful.storage.runs import Run, to_yaml


@pytest.fixture
def write_run(tmp_path):
    """Write the files of a run without training. `settings` has dotted keys."""

    def write_run(name, metrics=None, settings=None, hashes=None):
        config = {"format": 3, "seed": 0, "monitor": "val/loss", "data": {"kind": "table"}}
        for key, value in (settings or {}).items():
            *sections, last = key.split(".")
            parent = config
            for section in sections:
                parent = parent.setdefault(section, {})
            parent[last] = value
        run = Run(tmp_path / name)
        write_text(run / "config.yaml", to_yaml(config))
        write_json(run / "environment.json", {"data": hashes or {}})
        if metrics is not None:
            write_json(run / "metrics.json", metrics)
            points = [{"step": step} | metrics for step in (10, 20)]
            write_json(run / "curves.json", {"training": [], "validations": points})
        return run

    return write_run
