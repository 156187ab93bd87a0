"""Files that change together."""

from pathlib import Path

import pytest

from petlut.support.files import as_written, replacing_together, write_atomically


@pytest.fixture
def folder(tmp_path):
    for name in "abc":
        (tmp_path / name).write_text("old")
    return tmp_path


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_files_appear_together_and_stale_ones_go(folder):
    with replacing_together(stale=[folder / "b", folder / "c"]):
        write_atomically(folder / "a", "first")
        with replacing_together():
            write_atomically(folder / "a", "new")
            write_atomically(folder / "b", "new")
        assert (folder / "a").read_text() == (folder / "b").read_text() == "old"
        assert as_written(folder / "a").read_text() == "new"
    assert contents(folder) == {"a": "new", "b": "new"}


def test_an_interruption_leaves_every_old_file(folder):
    with pytest.raises(KeyboardInterrupt), replacing_together(stale=[folder / "c"]):
        write_atomically(folder / "a", "new")
        raise KeyboardInterrupt
    assert contents(folder) == dict.fromkeys("abc", "old")


def test_an_interruption_between_two_renames_leaves_every_new_file(folder, monkeypatch):
    rename = Path.replace

    def interrupted(scratch, target):
        monkeypatch.undo()
        rename(scratch, target)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), replacing_together():
        for name in "abc":
            write_atomically(folder / name, "new")
        monkeypatch.setattr(Path, "replace", interrupted)
    assert contents(folder) == dict.fromkeys("abc", "new")
