"""Run `gpuwhy try` on the scripts of benchmarks/scripts, and hold each result against the script's own clock.

    python benchmarks/try_scripts.py OUT [--budget SECONDS] [NAME ...]     on a GPU; writes OUT/NAME.json

Each script prints its own ms/step. That is read twice: with gpuwhy's changes pasted in, and with best.patch, which is
the fastest version that could be written by hand.
"""

import argparse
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
WARM_READINGS, LEAST_READINGS, LEAST_S = 2, 3, 2.0


def checksums(folder: Path) -> dict[str, str]:
    paths = (path for path in folder.rglob("*") if "results" not in path.relative_to(folder).parts)
    return {str(path): hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else "" for path in paths}


def own_ms(folder: Path, script: str, readings: int = LEAST_READINGS, least_s: float = LEAST_S) -> float | None:
    """The median of what the script prints, once it is warm."""
    found, first = list[float](), 0.0
    env = {**os.environ, "PYTHONUNBUFFERED": "1"}
    command = [sys.executable, script]
    streams: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}  # progress bars
    with subprocess.Popen(command, cwd=folder, env=env, text=True, process_group=0, **streams) as child:
        for line in child.stdout or ():
            found += map(float, re.findall(r"([\d.]+) ms/step", line))
            first = first if len(found) > WARM_READINGS else time.monotonic()
            if len(found) >= WARM_READINGS + readings and time.monotonic() - first >= least_s:
                os.killpg(child.pid, signal.SIGKILL)
                return statistics.median(found[WARM_READINGS:])
    return None


def patched(name: str, folder: Path, script: str, patch: Path | None) -> Path:
    shutil.copytree(SCRIPTS / name, folder)
    if patch and patch.exists():
        subprocess.run(["patch", "--quiet", script, patch], cwd=folder, check=True)
    return folder


def tried(name: str, out: Path, options: list[str]) -> dict[str, Any]:
    folder = Path(shutil.copytree(SCRIPTS / name, out / name))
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
    name, script, totals = row["name"], row["script"], (row["trial"] or {}).get("totals")
    patch = out / name / "results" / name / totals[0]["patch"] if totals and totals[0]["patch"] else None
    patches = {"pasted_ms": patch, "best_ms": SCRIPTS.absolute() / name / "best.patch"}
    return {key: patched(name, out / f"{name}.{key}", script, each) for key, each in patches.items()}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", default=sorted(path.name for path in SCRIPTS.iterdir()))
    parser.add_argument("--budget")
    arguments = parser.parse_intermixed_args()
    out, options = arguments.out.absolute(), ["--budget", arguments.budget] if arguments.budget else []
    rows = [tried(name, out, options) for name in arguments.names]
    runs = [(row, key, folder) for row in rows for key, folder in versions(row, out).items()]
    with ThreadPoolExecutor(len(runs)) as pool:  # they compile side by side, and are then timed alone
        list(pool.map(lambda run: own_ms(run[2], run[0]["script"], 1, 0), runs))
    for row, key, folder in runs:
        row[key] = own_ms(folder, row["script"])
        print(row["name"], key, kept(row, out)[key], flush=True)


if __name__ == "__main__":
    main()
