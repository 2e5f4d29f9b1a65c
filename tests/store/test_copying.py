"""Copying a file that grows."""

import os

from trialrun._store.files import copying


def test_a_copy_ends_at_the_size_that_the_file_had(tmp_path, monkeypatch):
    log, copy, fstat = tmp_path / "log", tmp_path / "copy", os.fstat
    log.write_text("first")
    log.chmod(0o640)

    def measure_and_grow(descriptor):
        stat = fstat(descriptor)
        with open(log, "a") as file:
            file.write(" later")
        return stat

    with monkeypatch.context() as patch:
        patch.setattr(os, "fstat", measure_and_grow)
        copying.copy_file(log, copy)
    assert copy.read_text() == "first" and copy.stat().st_mode & 0o777 == 0o640
