"""Atomic writes, and the temporary files that they use."""

import stat
from pathlib import Path

import pytest
from helpers import requires_posix

from heedful.files import write_atomically, write_text
from heedful.storage.runs import lock_run_directory


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_two_writers_of_one_path_do_not_mix():
    path = Path("out.txt")
    with write_atomically(path) as first:
        first.write_text("first")
        write_text(path, "second")
        assert path.read_text() == "second"
    assert path.read_text() == "first"
    assert list(Path().iterdir()) == [path]


def test_a_failed_write_keeps_the_previous_file():
    path = Path("名" * 80 + ".txt")  # 244 bytes, near the limit of a name
    write_text(path, "before")
    with pytest.raises(ZeroDivisionError), write_atomically(path) as partial:
        partial.write_text("after")
        raise ZeroDivisionError
    assert [entry.read_text() for entry in Path().iterdir()] == ["before"]


@requires_posix
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_an_existing_file_keeps_its_permissions(mode):
    path = Path("out.txt")
    path.touch()
    path.chmod(mode)
    with write_atomically(path) as partial:
        partial.write_text("private")
        assert get_mode(partial) & 0o077 & ~mode == 0
    assert get_mode(path) == mode


@requires_posix
def test_a_link_is_replaced_and_its_target_is_kept():
    write_text(Path("target/file.txt"), "kept")
    Path("file").symlink_to("target/file.txt")
    Path("directory").symlink_to("target")
    write_text(Path("file"), "new")
    with write_atomically(Path("directory")) as partial:
        partial.mkdir()
    assert Path("target/file.txt").read_text() == "kept"
    assert not Path("file").is_symlink() and not Path("directory").is_symlink()


def test_locking_a_run_deletes_the_temporary_files_of_a_killed_process(tmp_path):
    write_text(tmp_path / "config.yaml", "format: 3\n")
    writers = [write_atomically(tmp_path / name) for name in ("checkpoints/last.ckpt", "model")]
    file, directory = (writer.__enter__() for writer in writers)  # never exited, as after a kill
    file.touch()
    write_text(directory / "model.json", "{}")
    write_text(tmp_path / "notes.partial", "the user's")
    with lock_run_directory(tmp_path):
        assert not file.exists() and not directory.exists()
    assert (tmp_path / "notes.partial").exists()
