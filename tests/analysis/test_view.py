"""What the drawn part of a synthetic timeline is said to be."""

import pytest
from gpuwhy.analysis.timeline import view
from gpuwhy.analysis.timeline.diagnosis import examine
from gpuwhy.formats.traces import nsys_sqlite
from support import synthetic


@pytest.mark.parametrize(("inner", "said"), [(2, "periods from the middle"), (60, "periods of an inner loop, from")])
def test_a_loop_inside_the_steady_period_is_not_called_that_period(tmp_path, inner, said):
    program = synthetic.Program()
    for _ in range(20):
        program.kernel("forward", 9000)
        for _ in range(inner):
            program.kernel("norm", 2000)
        program.kernel("update", 9000)
    assert said in view.of(examine(nsys_sqlite.read(synthetic.write(tmp_path / "trace.sqlite", program)))).what
