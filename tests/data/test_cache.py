"""Building, reusing and verifying cache entries."""

import pytest

from heedful.data.cache import get_or_build_cache


@pytest.mark.parametrize("name", ["data.bin", "checksums.json"])
@pytest.mark.parametrize(
    "corrupt",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-3]),
        lambda path: path.write_bytes(b"\xff" + path.read_bytes()[1:]),
        lambda path: path.write_bytes(b""),
        lambda path: path.unlink(),
    ],
    ids=["truncated", "modified", "empty", "deleted"],
)
def test_entry_is_reused_until_it_is_corrupt(tmp_path, name, corrupt):
    builds = []

    def build(directory):
        builds.append(directory)
        (directory / "data.bin").write_bytes(b"0123456789")

    directory = get_or_build_cache(str(tmp_path), build)
    assert (get_or_build_cache(str(tmp_path), build), len(builds)) == (directory, 1)
    corrupt(directory / name)
    assert (get_or_build_cache(str(tmp_path), build), len(builds)) == (directory, 2)
    assert (directory / "data.bin").read_bytes() == b"0123456789"
