import errno
import os
from pathlib import Path

import pyarrow as pa
import pytest
from gpuwhy.audit import values
from gpuwhy.formats.arrow_files import opened, read_parquet, write_parquet

TABLE = pa.table({"a": [1, 2]})


@pytest.mark.parametrize("name", ["run:1", "~", os.fsdecode(b"caf\xe9")], ids=["a colon", "a tilde", "not UTF-8"])
def test_a_folders_name_is_taken_as_it_is(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    Path(name).mkdir()
    write_parquet(TABLE, path := Path(name, "a.parquet"))
    assert (tmp_path / name / "a.parquet").read_bytes().startswith(b"PAR1")
    assert read_parquet(path) == TABLE
    write_parquet(pa.table({"a": [1, 3]}), other := Path(name, "b.parquet"))
    assert len(values.of_files("a.parquet", path, other)) == 1


def test_arrows_threads_are_given_no_python_file(tmp_path):
    """With one, about one process in a thousand aborts as it ends, which is too rare to wait for here."""
    with opened(tmp_path / "a", "w") as file:
        assert isinstance(file, pa.NativeFile)
        assert not isinstance(file, pa.PythonFile)


def test_a_full_disk_is_known_as_one():
    with pytest.raises(OSError, match="No space left") as caught:
        write_parquet(TABLE, Path("/dev/full"))
    assert caught.value.errno == errno.ENOSPC
