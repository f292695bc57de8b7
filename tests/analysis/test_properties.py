"""What must hold for any trace, on seeded random synthetic programs."""

import json
import random
import tempfile
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from gpuwhy import bundled, files
from gpuwhy.analysis.timeline import view
from gpuwhy.analysis.timeline.comparison import against
from gpuwhy.analysis.timeline.diagnosis import examine
from gpuwhy.analysis.timeline.replay import loops
from gpuwhy.analysis.timeline.start_up import examine_steps
from gpuwhy.formats.traces import nsys_sqlite
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.synthetic import NULL_STREAM, US, Program, write

VALIDATOR = jsonschema.Draft202012Validator(files.read_json(bundled.SCHEMAS / "timeline.schema.json"))
seeded = settings(derandomize=True, deadline=None, max_examples=45, database=None)

ACTIONS = ("kernel", "kernel", "kernel", "host", "copy", "sync", "event", "memory", "graph", "load", "thread")
steps = st.tuples(
    st.sampled_from(ACTIONS), st.sampled_from([NULL_STREAM, 8, 9]), st.sampled_from([0, 1, 3, 40, 700]), st.booleans()
)
bodies = st.lists(st.lists(steps, max_size=10), min_size=1, max_size=2)
windows = st.sampled_from([None, "step"])


def programs(processes, repeats=4):
    for number, body in enumerate(processes):
        p = Program(100 + number, number)
        p.blocking = {8}
        for _ in range(repeats):
            p.thread = 1
            with p.range("step"):
                p.kernel("first", 2 * US)
                for action, stream, size, flag in body:
                    act(p, action, stream, size, flag)
                p.thread = 1
            p.host(30 * US * number)
            p.api("cudaGetDevice_v3020", 20 * US)
        yield p


def act(p, action, stream, size, flag):
    match action:
        case "kernel":
            p.kernel("ncclKernel" if flag and size == 40 else f"k{size}", size * US, stream, grid=9999 if flag else 1)
        case "host":
            p.host(size * US, os_call="read" if flag else None)
        case "copy":
            p.copy(4 + size * 20_000, to_host=flag, pageable=stream != 9, blocking=stream == NULL_STREAM, stream=stream)
        case "sync":
            p.sync(stream if flag else None)
        case "event":
            p.wait_event(p.record(stream), 9 if flag else None)
        case "memory":
            p.free_memory(size * US + 1) if flag else p.api("cudaMalloc_v3020", size * US + 1)
        case "graph":
            p.graph([("node", size * US + 1)] * 3, stream, whole=flag)
        case "load":
            p.api("cuModuleLoadData", size * US + 1)
        case "thread":
            p.thread = 1 + flag


def examined(processes, window, untraced_ns=None, damage=None, **layout):
    with tempfile.TemporaryDirectory() as folder:
        played = list(programs(processes))
        for program in played if damage else ():
            damage(program)
        trace = nsys_sqlite.read(write(Path(folder, "t.sqlite"), *played, **layout))
        return examine(trace, window, untraced_ns) if window else examine_steps(trace)


def savings(diagnosis):
    return {finding.cause: finding.saved_ns for finding in (*diagnosis.findings, *diagnosis.negligible)}


def damaging(seed):
    """Drops some records, and gives others a time of zero or an end far too late."""

    def damage(program):
        chance = random.Random(seed)
        for table in ("CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_RUNTIME"):
            first, *rest = program.rows[table]
            spoilt = [[[], [(0, 0, *r[2:])], [(r[0], r[0], *r[2:])], [(r[0], r[1] + 10**7, *r[2:])]] for r in rest]
            picks = [
                chance.choice(ways) if chance.random() < 0.2 else [r] for r, ways in zip(rest, spoilt, strict=True)
            ]
            program.rows[table] = [first, *(row for rows in picks for row in rows)]

    return damage


@seeded
@given(bodies, windows)
def test_a_replay_with_nothing_changed_gives_back_the_trace(processes, window):
    graph = examined(processes, window).graph
    model = graph.model
    replay = graph.replay(replace(model.costs))  # a copy, so that no short cut for unchanged costs applies
    assert replay.time[graph.finish] == model.window.end
    assert replay.saved_ns == 0
    assert np.array_equal(replay.time[: graph.finish], np.concatenate([model.events.calls.end, model.events.works.end]))


@seeded
@given(bodies, windows, st.sampled_from([None, 30 * US]), st.none() | st.integers(0, 99).map(damaging))
@example([[("kernel", NULL_STREAM, 0, False)] * 3], "step", None, damaging(44))  # the last call ends far too late
def test_causes_add_up_to_the_window_and_savings_are_shares(processes, window, untraced_ns, damage):
    result = examined(processes, window, window and untraced_ns, damage)
    diagnosis = result.diagnosis
    assert sum(diagnosis.critical_path.values()) == diagnosis.window_ns
    assert min(diagnosis.critical_path.values()) >= 0
    assert 0 <= diagnosis.gpu_busy_ns <= diagnosis.window_ns
    shares = [finding.saving for finding in (*diagnosis.findings, *diagnosis.negligible)]
    assert shares == sorted(shares, reverse=True)
    assert all(0 <= share <= 1 for share in shares)
    VALIDATOR.validate(json.loads(files.to_json(diagnosis.to_json())))
    if drawn := view.of(result):
        assert all(0 <= bar.start_ns <= bar.end_ns <= drawn.duration_ns for lane in drawn.lanes for bar in lane.bars)


@seeded
@given(bodies, windows, st.sampled_from([0, 12_345, 1_700_000_000 * 10**9]), st.integers(0, 99))
def test_shifting_times_and_shuffling_rows_changes_nothing(processes, window, shift, shuffle):
    plain = asdict(examined(processes, window).diagnosis)
    plain["window_start_ns"] += shift
    assert asdict(examined(processes, window, shift=shift, shuffle=shuffle).diagnosis) == plain


@seeded
@given(bodies, windows)
def test_no_saving_beats_the_kernels_that_remain_on_the_busiest_stream(processes, window):
    result = examined(processes, window)
    spans, origin, by_stream = result.graph.model.window.spans, result.diagnosis.window_start_ns, Counter()
    for program in programs(processes):
        for start, end, device, _, stream, _, _, name, *_ in program.rows["CUPTI_ACTIVITY_KIND_KERNEL"]:
            inside = np.minimum(spans.end, end - origin) - np.maximum(spans.start, start - origin)
            by_stream[device, stream] += inside.clip(0).sum() * (name != "ncclKernel")  # that may be waiting
    saved = savings(result.diagnosis)
    saved.pop("collective_wait", None)  # its fix moves work from one rank to another
    assert result.diagnosis.saving_base_ns - max(saved.values(), default=0) >= max(by_stream.values()) - 1


@settings(seeded, max_examples=40)
@given(bodies, windows)
def test_renaming_kernels_changes_no_figure(processes, window):
    plain = examined(processes, window).diagnosis
    renamed = examined(processes, window, rename=lambda name: name if "nccl" in name else f"z{name[::-1]}").diagnosis
    assert (renamed.window_ns, renamed.critical_path) == (plain.window_ns, plain.critical_path)
    assert savings(renamed) == savings(plain)


@settings(seeded, max_examples=50)
@given(st.lists(steps, max_size=10), windows, st.sampled_from([-20 * US, -7 * US, -US, US, 7 * US, 20 * US]))
def test_a_small_clock_skew_changes_little(body, window, skew):
    body = [("kernel", NULL_STREAM, 700, False), *body, ("sync", NULL_STREAM, 0, False)]
    plain, skewed = (examined([body], window, skew=ns).diagnosis for ns in (0, skew))
    assert skewed.window_ns == pytest.approx(plain.window_ns, rel=0.02)
    for cause in savings(plain) | savings(skewed):
        assert abs(savings(skewed).get(cause, 0) - savings(plain).get(cause, 0)) <= 0.03 * plain.window_ns


@settings(seeded, max_examples=20)
@given(bodies, bodies, windows)
def test_a_change_splits_wholly_by_cause_and_by_range(old, new, window):
    change = against(examined(new, window), examined(old, window))
    for rows in (change.by_cause, change.by_range):
        assert sum(row.change_ns for row in rows) == pytest.approx(change.change_ns, abs=1e-3)


@settings(seeded, max_examples=15)
@given(bodies, windows)
def test_the_compiled_loops_agree_with_the_interpreted_ones(processes, window):
    interpreted = examined(processes, window).diagnosis
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loops, "COMPILED_FROM_EDGES", 0)
        assert loops.compiled(1) is not None
        assert examined(processes, window).diagnosis == interpreted
