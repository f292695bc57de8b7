"""Running out of memory is one clear error, whichever library meets it."""

import errno

import gpuwhy
import numpy as np
import pyarrow as pa
import pytest
from gpuwhy.cli.main import main
from gpuwhy.formats.traces import any_trace


def raising(error):
    def fail():
        raise error

    return fail


@pytest.mark.parametrize(
    "fail",
    [
        lambda: bytearray(1 << 60),
        lambda: np.zeros(1 << 57),
        lambda: pa.allocate_buffer(1 << 60),
        raising(RuntimeError("can't start new thread")),
        raising(OSError(errno.ENOMEM, "Cannot allocate memory")),
        raising(ImportError("libarrow.so: failed to map segment from shared object")),
    ],
)
def test_the_commands_and_the_api_name_the_file_and_the_remedy(tmp_path, monkeypatch, capsys, fail):
    monkeypatch.setattr(any_trace, "read", lambda *_: fail())
    for command in ("diagnose", "stats"):
        assert main([command, str(tmp_path / "t.json")]) == 2
        assert "t.json: gpuwhy ran out of memory. Give it more" in capsys.readouterr().err
    with pytest.raises(gpuwhy.GpuwhyError, match=r"t\.json: gpuwhy ran out of memory"):
        gpuwhy.diagnose(tmp_path / "t.json")


def test_another_error_is_not_called_a_lack_of_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(any_trace, "read", lambda *_: raising(gpuwhy.GpuwhyError("CUDA out of memory"))())
    with pytest.raises(gpuwhy.GpuwhyError, match=r"^CUDA out of memory$"):
        gpuwhy.diagnose(tmp_path / "t.json")
