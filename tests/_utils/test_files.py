import errno
import os
import stat

import pytest

from tubelib._utils.files import write_bytes_atomically


def test_overwriting_keeps_the_mode_and_the_symbolic_link(tmp_path):
    target = tmp_path / "report.html"
    target.write_text("old")
    target.chmod(0o600)
    link = tmp_path / "latest.html"
    link.symlink_to(target)
    write_bytes_atomically(link, b"new")
    assert link.is_symlink()
    assert target.read_text() == "new"
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_missing_directory_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="output directory") as error:
        write_bytes_atomically(tmp_path / "results" / "a.csv", b"new")
    assert error.value.filename == str(tmp_path / "results")


def test_failed_write_leaves_the_existing_file(tmp_path, monkeypatch):
    path = tmp_path / "a.csv"
    path.write_text("old")

    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"No space.*a\.csv'"):
        write_bytes_atomically(path, b"new")
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_temporary_file_of_a_killed_process_is_removed(tmp_path):
    (tmp_path / ".a[1].csv.tubelib-0123abcd").write_text("partial")
    write_bytes_atomically(tmp_path / "a[1].csv", b"new")
    assert [path.name for path in tmp_path.iterdir()] == ["a[1].csv"]
