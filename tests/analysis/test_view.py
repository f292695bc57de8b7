"""What is drawn of a synthetic timeline."""

import pytest
from gpuwhy.analysis.timeline import view
from gpuwhy.analysis.timeline.diagnosis import examine
from gpuwhy.formats.traces import nsys_sqlite
from support import synthetic
from support.synthetic import US


def examined(tmp_path, program, range_name=None):
    return examine(nsys_sqlite.read(synthetic.write(tmp_path / "trace.sqlite", program)), range_name)


def on_gpu(drawn):
    return [bar for lane in drawn.lanes if lane.name.startswith("GPU") for bar in lane.bars]


@pytest.mark.parametrize("range_name", [None, "step"])
def test_a_whole_step_is_drawn_however_much_repeats_in_it(tmp_path, range_name):
    program = synthetic.Program()
    for _ in range(6):
        with program.range("step"):
            for name in ("forward", *["norm"] * 60, "update"):
                program.kernel(name, 20 * US)
            program.sync()
    drawn = view.of(examined(tmp_path, program, range_name))
    assert [bar.label for bar in on_gpu(drawn)] == ["forward", *["norm"] * 60, "update"]


def test_the_step_that_is_drawn_has_a_finding_that_few_steps_have(tmp_path):
    program = synthetic.Program()
    for number in range(12):
        with program.range("step"):
            program.kernel("before", 100 * US)
            program.sync()
            program.host(900 * US * (number % 4 == 3))
            program.kernel("after", 100 * US)
            program.sync()
    found = examined(tmp_path, program, "step")
    drawn, at = view.of(found), [each.cause for each in found.diagnosis.findings].index("host_work")
    (before, after), (place,) = on_gpu(drawn), drawn.places[at]
    assert before.end_ns <= place.start_ns and place.end_ns <= after.start_ns
    assert place.end_ns - place.start_ns == pytest.approx(900 * US, rel=0.02) and "few steps" in drawn.what


def test_bars_that_are_joined_keep_their_count_and_their_time(tmp_path):
    program = synthetic.Program()
    with program.range("step"):
        for number in range(3000):
            program.kernel("long" if number == 1500 else "short", 2000 * US if number == 1500 else US)
        program.sync()
    drawn = view.of(examined(tmp_path, program, "step"), most_bars=200)
    bars = on_gpu(drawn)
    assert sum(len(lane.bars) for lane in drawn.lanes) + sum(map(len, drawn.places)) <= 200
    assert (sum(bar.count for bar in bars), sum(bar.end_ns - bar.start_ns for bar in bars)) == (3000, 4999 * US)
    assert [bar.label for bar in bars].count("long") == 1


def test_the_flame_graph_has_one_steps_gpu_time_under_the_ranges_that_launched_it(tmp_path):
    program = synthetic.Program()
    for _ in range(4):
        with program.range("ProfilerStep#1"):
            with program.range("forward"):
                for layer in range(3):
                    with program.range(f"layer {layer}"):
                        program.kernel("gemm", 100 * US)
                program.kernel("loss", 20 * US)
            program.kernel("update", 50 * US)
            program.sync()
    flame = view.of(examined(tmp_path, program, "ProfilerStep")).flame
    assert [[(bar.label, bar.start_ns // US, bar.end_ns // US) for bar in lane.bars] for lane in flame] == [
        [("All GPU time", 0, 370)],
        [("forward", 0, 320), ("update", 320, 370)],
        [("layer #", 0, 300), ("loss", 300, 320)],
        [("gemm", 0, 300)],
    ]
