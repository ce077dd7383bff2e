"""The hashed record of a model's training sources."""

import pytest

from heedful.tasks.translation.data.source_index import FILE_NAME, SourceIndex, build_source_indices

SOURCES = [f"Sentence {index}" for index in range(2000)]
NEW_SOURCES = [f"Other {index}" for index in range(30_000)]


def make_run(directory):
    (directory / "model").mkdir(parents=True)
    (directory / "model" / "model.json").touch()
    return directory


def save_source_indices(run, sources, earlier_runs):
    exact, shared = build_source_indices(sources, earlier_runs)
    exact.save(run)
    shared.save(run / "model")
    return exact


def test_both_indices_match_every_source_and_only_the_shared_one_matches_others(tmp_path):
    run = make_run(tmp_path / "run")
    save_source_indices(run, SOURCES, [])
    exact, shared = SourceIndex.load(run), SourceIndex.load(run / "model")
    assert exact.contains(map(str.upper, SOURCES)).all() and shared.contains(SOURCES).all()
    assert not exact.contains(NEW_SOURCES).any()
    assert shared.contains(NEW_SOURCES).mean() == pytest.approx(0.001, rel=0.5)
    assert (run / "model" / FILE_NAME).stat().st_size < 2 * len(SOURCES) + 300


def test_index_includes_earlier_runs_and_is_incomplete_if_one_has_no_index(tmp_path):
    first, second, unindexed = (make_run(tmp_path / name) for name in "abc")
    save_source_indices(first, SOURCES[:1000], [])
    assert save_source_indices(second, SOURCES[1000:], [first]).is_complete
    shared = SourceIndex.load(second / "model")
    assert shared.contains(SOURCES).all() and max(shared.residues) == 1000 * 1000
    save_source_indices(second, SOURCES, [unindexed])
    assert not SourceIndex.load(second).is_complete
