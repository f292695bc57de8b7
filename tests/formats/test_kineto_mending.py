"""The invalid JSON that PyTorch's profiler writes, and the reading of a trace in pieces. The traces are synthetic."""

import gzip
import json
from decimal import Decimal

import pytest
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.traces import any_trace, kineto_json
from gpuwhy.formats.traces.kineto_mending import Mender
from hypothesis import given, settings
from hypothesis import strategies as st

EVENT = """
  {{
    "ph": "X", "cat": "{}", "name": "{}", "pid": 5, "tid": 5,
    "ts": {}, "dur": {},
    "args": {{
      {}
    }}
  }}"""
# As the profiler prints each, and what it meant.
NAMES = {
    'Library("_test", "IMPL")\n(1): <module>': None,
    '{"mode": "fast", "name": "x"}(3): build': None,
    'f(["a"], {"b": "c"}, {"d": 1,5})(3): g': None,
    '"""doc"""(1): <module>': None,
    'say ", then(1): f': None,
    'x["(1): f"': None,
    "\x01\x00\t(0): \x7f": None,
    r"torch\cuda\__init__.py(219): _lazy_init": None,
    r"C:\Users\tom\new\train.py(9): step": None,
    "C:\\work\\": None,
    "config.py(0): \udcff\udcfe": "config.py(0): \ufffd\ufffd",
    r"\ud800": "?",
    r"sound \"a\": 1,5 \\ \u00e9\n, ] nan, }, {": 'sound "a": 1,5 \\ é\n, ] nan, }, {',
}
ARGS = [
    '"Process Group Description": , "Group size": 2',
    '"Process Group Description": ',
    '"Process Group Name": ""default_pg"", "Group size": 2',
    '"blocks per SM": 0,370370, "warps per SM": 1,5e-05',
    '"blocks per SM": inf, "a": -inf, "b": nan, "c": -nan, "d": NaN, "e": [Infinity, 1]',
    '"memory bandwidth (GB/s)": N/A',
    '"Concrete Inputs": ["", "a"b"", "[1, 2]"], "x": True',
    '"Call stack": "a.py(1): f("x", "y");\nb\\c.py(2): g"',
    '"a": 1,',
    ', "a": [1, 2,],, "b": 2',
    '"a": 1 "b": "c" "d": 2',
    'tid": 0',
]


def printed(names=("f",), args=('"a": 1',), one_line=False, time="1.5"):
    events = [EVENT.format("python_function", name, time, 2, '"Ev Idx": 1') for name in names]
    events += [EVENT.format("cpu_op", "aten::mm", 4, 2, f'"Input Dims": [[1,5]], {each}') for each in args]
    events += [EVENT.format("kernel", "gemm", "1700000000000000.001", 3, '"correlation": 9')]
    text = f'{{\n  "schemaVersion": 1,\n  "traceEvents": [{",".join(events)}\n  ],\n  "traceName": "t.json"\n}}'
    return (text.replace("\n  ", "") if one_line else text).encode(errors="surrogateescape")


@pytest.fixture(params=[61, 1 << 20], ids=["small pieces", "one piece"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(kineto_json, "PIECE_BYTES", request.param)

    def read(content):
        (tmp_path / "trace").write_bytes(content)
        return any_trace.read(tmp_path / "trace")

    return read


def ranges(trace):
    assert trace.work.select(["start", "correlation"]).to_pylist() == [{"start": 17 * 10**17 + 1, "correlation": 9}]
    return [(trace.strings[row["name"]], trace.strings[row["detail"]]) for row in trace.ranges.to_pylist()]


@pytest.mark.parametrize("one_line", [False, True])
def test_each_fault_is_mended_alone_and_among_the_others(read, one_line):
    product = ("aten::mm", "[[1, 5]]")
    for name, meant in NAMES.items():
        assert ranges(read(printed([name], one_line=one_line))) == [(meant or name, ""), product]
    for args in ARGS:
        assert ranges(read(printed(args=[args], one_line=one_line))) == [("f", ""), product], args
    expected = [(meant or name, "") for name, meant in NAMES.items()] * 5 + [product] * len(ARGS) * 5
    assert ranges(read(printed([*NAMES] * 5, ARGS * 5, one_line))) == expected


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"}\n  ],", b"},\n  ],"),
        (b'"t.json"', b'"t.json",'),
        (b"},\n  {", b"}\n  {"),
        (b'Events": [', b'Events": [{"ph": "M", "args": {"name": "thread "a""}}, {"name": "sort", "ph": "M"},'),
        (b"t.json", b"C:\\logs\\t.json"),
        (b'"schemaVersion": 1', b'"note": a b, "mine": {\'a\': 1}, "quote": "say "hi""'),
    ],
)
def test_faults_between_and_beside_the_events_change_nothing(read, old, new):
    assert old in printed()
    assert ranges(read(printed().replace(old, new))) == ranges(read(printed()))


def test_a_windows_path_that_is_valid_by_chance_gets_its_backslashes_back(read):
    names = [r"torch\nn\functional.py(1): relu", r"torch\cuda\x.py(2): f"]
    assert [name for name, _ in ranges(read(printed(names, [])))] == names


@pytest.mark.parametrize("time", ["nan", "-inf", "NaN", "", "null", '"soon"', "1e999", "18446744073709551.615"])
def test_an_event_whose_time_is_no_number_is_counted(read, time):
    for content in (printed(time=time), printed().replace(b'1.5, "dur": 2', b'1.5, "dur": ' + time.encode())):
        trace = read(content)
        assert len(ranges(trace)) == 1
        assert "no time to 1 of the events" in trace.limits[0]


@pytest.mark.parametrize(
    "time", ["1700000000000000.999", "1700000000000001", "7.05", "7,05", "1.7e15", "-2.5", "0.0016"]
)
def test_times_are_exact(read, time):
    assert read(printed(time=time)).ranges["start"][0].as_py() == round(Decimal(time.replace(",", ".")) * 1000)


def test_a_file_that_is_cut_anywhere_says_so(read):
    whole = printed(['f("a")'], ARGS[:1])
    for size in range(1, len(whole), 3):
        with pytest.raises(GpuwhyError, match="trace: cut short"):
            read(whole[:size])
    with pytest.raises(GpuwhyError, match="cut short"):
        read(gzip.compress(whole)[:-4])


@pytest.mark.parametrize(
    "content",
    [printed() * 2, printed()[:110] + printed(), printed(time="1,700,000"), printed().replace(b'"dur"', b"\0" * 9)],
    ids=["two traces", "written over", "thousands", "hole"],
)
def test_other_damage_is_refused_and_not_guessed_at(read, content):
    with pytest.raises(GpuwhyError, match="not valid JSON at byte"):
        read(content)


def test_only_the_gpus_that_ran_work_are_named(read):
    devices = b'"deviceProperties": [{"id": 0, "name": "T4"}, {"id": 5, "name": "A100"}], "traceName"'
    assert read(printed().replace(b'"traceName"', devices)).gpus == ("A100",)


TEXT = st.lists(st.sampled_from([*'"\\,:{}[] \né1', '", "pid": 1', "name", "nan"]), max_size=5).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(VALUES, st.sampled_from([{}, {"indent": 1}, {"separators": (",", ":"), "ensure_ascii": False}]))
def test_valid_json_keeps_its_meaning_beside_a_fault(value, style):
    text = json.dumps({"before": value, "fault": "FAULT", "name": value}, **style).replace('"FAULT"', "")
    mended, _ = Mender().value(text.encode() + b"]", 0)
    assert json.loads(mended) == {"before": value, "fault": None, "name": value}
