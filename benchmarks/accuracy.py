"""Print docs/accuracy.md's timeline tables: predicted against measured saving, from two studies' recordings.

    python benchmarks/accuracy.py

The measured savings are the recording's. The predictions are made afresh, by today's analysis.
"""

import json
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path

from gpuwhy import bundled
from gpuwhy.analysis.timeline.diagnosis import examine
from gpuwhy.analysis.timeline.result import Diagnosis
from gpuwhy.analysis.timeline.start_up import examine_steps
from gpuwhy.evidence import tarball
from gpuwhy.evidence.recording import Recording
from gpuwhy.formats.traces import nsys_sqlite
from gpuwhy.harness.protocol import REPETITION_RANGE

STUDIES = ("timeline-causes", "page-faults")


@dataclass(frozen=True)
class Row:
    cause: str
    size: str
    measured: float
    in_study: Diagnosis  # corrected by the untraced timing
    alone: Diagnosis  # as `gpuwhy diagnose FILE` gives it, with no range and no timing

    def predicted(self, diagnosis: Diagnosis) -> float:
        return sum(f.saving for f in (*diagnosis.findings, *diagnosis.negligible) if f.cause == self.cause)

    def error(self, diagnosis: Diagnosis) -> float:
        return 100 * (self.predicted(diagnosis) - self.measured)


def rows(study: str) -> list[Row]:
    path = bundled.RECORDINGS / f"{study}.tar.xz"
    recording, outcome = Recording(path), json.loads(tarball.read_member(path, "claims.json"))
    untraced = {(row["variant"], row["case"]): row["wall_ns"] for row in outcome["timings"]}
    captures = {(j["variant"], j["case"]): j["folder"] for j in recording.manifest["jobs"] if j["stage"] == "capture"}
    found = []
    with tempfile.TemporaryDirectory() as scratch:
        recording.unpack(Path(scratch, recording.manifest["evidence"]["root"]))
        for claim in outcome["claims"]:
            slow = claim["baseline"], claim["case"]
            trace = nsys_sqlite.read(Path(scratch, captures[slow], "trace.sqlite"))
            diagnoses = examine(trace, REPETITION_RANGE, untraced[slow]).diagnosis, examine_steps(trace).diagnosis
            size = claim["id"][len(claim["cause"]) + 1 :]
            found.append(Row(claim["cause"], size, claim["measured_saving"], *diagnoses))
    return found


def table(found: list[Row]) -> str:
    lines = [
        "| Cause | Size | Measured | In the study | Error | Trace alone | Error | Ranked first |",
        "|---|---|--:|--:|--:|--:|--:|---|",
    ]
    for row in found:
        both = row.in_study, row.alone
        first = " / ".join(dict.fromkeys(d.findings[0].cause if d.findings else "no finding" for d in both))
        predictions = " | ".join(f"{row.predicted(d):.1%} | {row.error(d):+.1f}" for d in both)
        lines.append(f"| {row.cause} | {row.size} | {row.measured:.1%} | {predictions} | {first} |")
    planted = [row for row in found if row.size != "decoy"]
    for name, pick in (("Median", statistics.median), ("Largest", max)):
        errors = [pick(abs(row.error(getattr(row, way))) for row in planted) for way in ("in_study", "alone")]
        lines.append(f"| **{name} error** | no decoys | | | **{errors[0]:.1f}** | | **{errors[1]:.1f}** | |")
    return "\n".join(lines)


if __name__ == "__main__":
    print("\n\n".join(table(rows(study)) for study in STUDIES))
