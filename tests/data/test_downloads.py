"""Downloading named data sets."""

import gzip
import hashlib
from pathlib import Path

import pytest

from heedful.data.downloads import fetch
from heedful.errors import UserError


def test_truncated_download_is_refused_and_a_complete_one_is_cached(monkeypatch):
    responses, digest = [b"whole", b"who"], hashlib.sha256(b"whole").hexdigest()
    monkeypatch.setattr(
        "pooch.HTTPDownloader.__call__",
        lambda _, __, path, ___: Path(path).write_bytes(responses.pop()),
    )
    with pytest.raises(UserError, match=r"corrupt.*HEEDFUL_DATA"):
        fetch("set/file", "https://example.invalid/file", digest)
    assert [
        fetch("set/file", "https://example.invalid/file", digest).read_bytes() for _ in "12"
    ] == [b"whole"] * 2


def test_compressed_copy_is_verified_by_its_content(monkeypatch, tmp_path):
    monkeypatch.setenv("HEEDFUL_DATA", str(tmp_path))
    path, content = tmp_path / "file.gz", gzip.compress(b"whole")
    arguments = "file", "https://example.invalid/file", hashlib.sha256(b"whole").hexdigest()
    path.write_bytes(content)
    assert fetch(*arguments) == path
    for damaged, message in (gzip.compress(b"who"), "published"), (content[:-9], "decompress"):
        path.write_bytes(damaged)
        with pytest.raises(UserError, match=message):
            fetch(*arguments)
