import pytest
from gpuwhy.analysis.timeline.trace_file import examine_file
from support.synthetic import write


@pytest.fixture
def as_a_user(tmp_path):
    """Diagnoses synthetic programs as `gpuwhy diagnose FILE` does."""

    def run(*programs, window=None, **layout):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.sqlite"
        diagnosis = examine_file(write(path, *programs, **layout), window).diagnosis
        assert sum(diagnosis.critical_path.values()) == diagnosis.window_ns
        return diagnosis

    return run
