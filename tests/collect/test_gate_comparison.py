import io

import numpy as np
import pytest
from gpuwhy.collect import gate_comparison
from gpuwhy.study.model import Gate


def npy(values):
    np.save(buffer := io.BytesIO(), np.array(values))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("found", "expected", "settings"),
    [
        (b"a\r\nb", b"a\nb\n", {}),
        (b"sum 1.0001", b"sum 1.0", {"rtol": 1e-3}),
        (b"x 0.001", b"x 0", {"atol": 0.001}),
        (b"sum=4 in 12 ms", b"sum=4 in 99 ms", {"pattern": r"sum=(\S+)"}),
        (b"PASS in 1 s", b"PASS in 2 s", {"pattern": "PASS|FAIL"}),
        (b"1\n2\n3\n9", b"1\n2\n3\n4", {"mismatch_share": 0.25}),
        (b"1 2 3 9", b"1 2 3 4", {"atol": 0, "mismatch_share": 0.25}),
        (b"inf", b"inf", {"rtol": 0.1}),
        (npy([1.0, 2.0]), npy([1.0, 2.001]), {"rtol": 1e-3}),
        (np.float32([1, 2]).tobytes(), np.float32([1, 2.001]).tobytes(), {"dtype": "float32", "rtol": 1e-3}),
    ],
)
def test_a_right_output_passes(found, expected, settings):
    assert gate_comparison.outputs(found, expected, Gate("stdout", **settings), "out") is None


@pytest.mark.parametrize(
    ("found", "expected", "settings", "message"),
    [
        (b"a\nc", b"a\nb", {}, 'line 2 of out is "c", but the reference has "b"'),
        (b"a", b"a\nb", {}, "has 1 lines, but the reference has 2"),
        (b"", b"a", {}, "out is empty"),
        (b"\n", b"\n", {}, "nothing to check"),
        (b"loss nan", b"loss nan", {}, "NaN on line 1"),
        (b"x=nan", b"x=1", {"pattern": r"x=(\S+)", "mismatch_share": 0.9}, "is NaN"),
        (b"sum 1.5", b"sum 1.0", {"rtol": 0.1}, "off by 0.5, where rtol 0.1 and atol 0 allow 0.1"),
        (b"max 1", b"min 1", {"rtol": 0.1}, 'is "max 1"'),
        (b"5", b"inf", {"rtol": 0.1}, "off by inf"),
        (b"none", b"none", {"pattern": r"x=(\d+)"}, "matches 0 values"),
        (b"id c1d2", b"id a1b2", {"pattern": r"id (\w+)"}, 'matches "c1d2"'),
        (b"0.5 9007199254740992", b"0.5 9007199254740993", {"pattern": r"\S+"}, "1 of 2 values differ"),
        (b"1 2 8 9", b"1 2 3 4", {"atol": 0, "mismatch_share": 0.25}, "2 of 4 values differ, and 25.0% may"),
        (npy([[1, 2]]), npy([1, 2]), {}, "shape (1, 2), but the reference has (2,)"),
        (npy([2**53]), npy([2**53 + 1]), {}, "out[0] is 9007199254740992"),
        (b"text", npy([1]), {}, "can't be read"),
        (b"\0\1", b"\0\2", {}, "bytes[1] is 1"),
    ],
)
def test_a_wrong_output_fails_and_says_where(found, expected, settings, message):
    assert message in gate_comparison.outputs(found, expected, Gate("stdout", **settings), "out")
