"""Hold predictions for several fixes at once against the trials that benchmarks/try_scripts.py has run on a GPU.

    python benchmarks/combined_fixes.py OUT ...

Any two variants of a trial count, if one adds two or more fixes to the other. The prediction is from the other's trace.
"""

import json
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec
from gpuwhy.claims import savings
from gpuwhy.formats.steps_json import Found
from gpuwhy.formats.traces import any_trace
from gpuwhy.stages import diagnose


def errors(gates: Path) -> Iterator[float]:
    """In points of the slower variant's step."""
    passed = []
    for path in sorted(gates.glob("*/attempt-*/gate.json")):
        if (gate := json.loads(path.read_text()))["status"] == "passed":
            name = json.loads(path.with_name("job.json").read_text())["variant"]
            passed.append((path, set(name.split("+")) - {"baseline"}, msgspec.convert(gate["steps"], Found)))
    for path, fixes, slow in passed:
        later = [(sorted(more - fixes), fast) for _, more, fast in passed if more > fixes and len(more - fixes) > 1]
        together = later and diagnose.of_steps(any_trace.read(path.with_name("trace.json.gz")), slow).together
        for added, fast in later:
            if together and slow.step_ns and fast.step_ns:
                predicted, measured = together.saving(savings.as_predicted(added)), 1 - fast.step_ns / slow.step_ns
                yield from [100 * abs(predicted - measured)] if predicted is not None else ()


def main() -> None:
    found = [
        each for out in sys.argv[1:] for gates in Path(out).glob("*/results/*/live/gate") for each in errors(gates)
    ]
    usual, worst = statistics.median(found), max(found)
    print(f"{len(found)} predictions, off by a median of {usual:.1f} points, and {worst:.0f} at worst")


if __name__ == "__main__":
    main()
