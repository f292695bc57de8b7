"""Run `gpuwhy try` on the scripts of benchmarks/scripts, and hold each result against the script's own clock.

    python benchmarks/try_scripts.py OUT [--budget SECONDS] [NAME ...]     on a GPU; writes OUT/NAME.json

Each script prints its own ms/step. That is read with gpuwhy's changes pasted in, and with best.patch,
which is the fastest version that the script's author could write with the same fixes.
"""

import argparse
import contextlib
import hashlib
import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

SCRIPTS = Path(__file__).parent / "scripts"
MAKES_DATA = "data/make.py"  # where a script reads files
LEAST_READINGS, LEAST_S = 3, 2.5
ROUNDS = 3  # of fresh processes, since two of one program differ. A host's pace drifts, so the versions take turns.


def checksums(folder: Path) -> dict[str, str]:
    paths = (path for path in folder.rglob("*") if "results" not in path.relative_to(folder).parts)
    return {str(path): hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else "" for path in paths}


class Script:
    """A running script, which is paused whenever its clock is not being read. So several can compile side by side."""

    def __init__(self, folder: Path, script: str) -> None:
        env = {**os.environ, "PYTHONUNBUFFERED": "1"}
        streams: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}  # progress bars
        self._child = subprocess.Popen(
            [sys.executable, script], cwd=folder, env=env, text=True, process_group=0, **streams
        )

    def own_ms(self, least_s: float = LEAST_S) -> float | None:
        """The median of what it prints. The first reading holds its start or its pause, and is left out."""
        found, first = list[float](), 0.0
        self.signal(signal.SIGCONT)
        for line in self._child.stdout or ():
            found += map(float, re.findall(r"([\d.]+) ms/step", line))
            first = first if len(found) > 1 else time.monotonic()
            if len(found) > LEAST_READINGS and time.monotonic() - first >= least_s:
                self.signal(signal.SIGSTOP)
                return statistics.median(found[1:])
        return None

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._child.pid, number)


def copied(name: str, folder: Path, patch: Path | None = None) -> Path:
    shutil.copytree(SCRIPTS / name, folder)
    if (folder / MAKES_DATA).exists():
        subprocess.run([sys.executable, MAKES_DATA], cwd=folder, check=True)
    if patch and patch.exists():
        subprocess.run(["patch", "--quiet", *folder.glob("*.py"), patch], cwd=folder, check=True)
    return folder


def tried(name: str, out: Path, options: list[str]) -> dict[str, Any]:
    folder = copied(name, out / name)
    (script,) = (path.name for path in folder.glob("*.py"))
    before, start = checksums(folder), time.monotonic()
    command = [sys.executable, "-m", "gpuwhy", "try", "--name", name, *options, "--", "python", script]
    status = subprocess.run(command, cwd=folder, check=False).returncode
    row = {"name": name, "script": script, "status": status, "took_s": round(time.monotonic() - start)}
    outcome = {} if status else json.loads((folder / "results" / name / "claims.json").read_text())
    verdicts = {claim["id"]: claim["verdict"] for claim in outcome.get("claims", ())}
    row |= {"files_kept": checksums(folder) == before, "evidence": outcome.get("evidence"), "claims": verdicts}
    return kept(row | {"options": options, "trial": outcome.get("trial")}, out)


def kept(row: dict[str, Any], out: Path) -> dict[str, Any]:
    """After each figure, so that a run which is cut short loses none."""
    (out / f"{row['name']}.json").write_text(json.dumps(row, indent=1))
    return row


def versions(row: dict[str, Any], out: Path) -> dict[str, Path]:
    name, totals = row["name"], (row["trial"] or {}).get("totals")
    patch = out / name / "results" / name / totals[0]["patch"] if totals and totals[0]["patch"] else None
    patches = {"pasted_ms": patch, "best_ms": SCRIPTS.absolute() / name / "best.patch"}
    return {key: copied(name, out / f"{name}.{key}", each) for key, each in patches.items()}


def clock(rows: list[dict[str, Any]], out: Path) -> None:
    places = [(row, key, at) for row in rows for key, at in versions(row, out).items()]
    readings: dict[Path, list[float]] = {at: [] for *_, at in places}
    for number in range(ROUNDS):
        with contextlib.ExitStack() as stack:
            # A script may resume from its own checkpoint, so each process has a new copy.
            copies = (shutil.copytree(at, at.with_name(f"{at.name}.{number}")) for *_, at in places)
            scripts = [Script(copy, row["script"]) for copy, (row, *_) in zip(copies, places, strict=True)]
            for script in scripts:
                stack.callback(script.signal, signal.SIGKILL)
            with ThreadPoolExecutor(len(scripts)) as pool:
                list(pool.map(lambda script: script.own_ms(least_s=0), scripts))
            for script, (row, key, at) in zip(scripts, places, strict=True):
                readings[at] += filter(None, [script.own_ms()])
                row[key] = statistics.median(readings[at]) if readings[at] else None
                print(row["name"], key, readings[at], flush=True)
                kept(row, out)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", default=sorted(path.name for path in SCRIPTS.iterdir()))
    parser.add_argument("--budget")
    parser.add_argument("--no-clock", action="store_true", help="only run the trials; a later call goes on from them")
    arguments = parser.parse_intermixed_args()
    out, options = arguments.out.absolute(), ["--budget", arguments.budget] if arguments.budget else []
    paths = {name: out / f"{name}.json" for name in arguments.names}
    rows = [
        json.loads(path.read_text()) if path.exists() else tried(name, out, options) for name, path in paths.items()
    ]
    if not arguments.no_clock:
        clock(rows, out)


if __name__ == "__main__":
    main()
