"""How long a run with nothing to do takes on a study of 1,000 jobs, against Snakemake on 1,000 trivial rules.

python benchmarks/nothing_to_do.py [--runs 7]

It exits 1 if the ratio of the medians is over the target.
"""

import argparse
import contextlib
import io
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gpuwhy import bundled
from in_process import plan_study, run_through

JOBS = 1000
MOST_RATIO = 2.0
# A case has two gates and a timing. With two builds, the claims, the report and the manifest, that makes 1,001 jobs.
STUDY = f"""\
name: sweep
device: cpu
cases: {{n: {list(range(JOBS // 3 - 1))}}}
timing: {{processes: 2}}
variants:
  baseline: {{command: [sh, work.sh, a, "{{n}}"]}}
  other:    {{command: [sh, work.sh, b, "{{n}}"]}}
gate: {{compare: stdout}}
"""
_TARGET = f'rule all:\n    input: expand("out/{{n}}", n=range({JOBS}))\n'
_RULE = 'rule r{name}:\n    output: "out/{n}"\n    shell: "touch {{output}}"\n'
RULES = _TARGET + "".join(_RULE.format(name=n, n=n) for n in range(JOBS))
ONE_RULE = _TARGET + _RULE.format(name="", n="{n}")

# Both sides get the same options, which spare Snakemake its locks and its other triggers.
SNAKEMAKE = [sys.executable, "-m", "snakemake", "--workflow-profile", str(bundled.ROOT / "profiles/default")]
GPUWHY = [sys.executable, "-m", "gpuwhy", "run", "study.yaml"]


def finished_study(folder: Path) -> Path:
    folder.mkdir()
    (folder / "study.yaml").write_text(STUDY)
    (folder / "work.sh").write_text('echo "$2"\n')
    plan = plan_study({"study": folder / "study.yaml", "results": folder / "results", "evidence": "live"})
    assert len(plan.jobs) >= JOBS
    print(f"Running the study's {len(plan.jobs):,} jobs once, which takes a few minutes", flush=True)
    with contextlib.redirect_stderr(io.StringIO()):
        run_through(plan, "manifest")
    subprocess.run(GPUWHY, cwd=folder, check=True, capture_output=True)  # concludes it
    return folder


def finished_workflow(folder: Path, snakefile: str) -> Path:
    (folder / "out").mkdir(parents=True)
    (folder / "Snakefile").write_text(snakefile)
    for n in range(JOBS):
        (folder / "out" / str(n)).touch()
    return folder


def seconds(command: list[str], folder: Path) -> float:
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
    spent = time.perf_counter() - start
    if "Nothing to be done" not in done.stderr and "Up to date" not in done.stdout:
        raise SystemExit(f"{' '.join(command)} had something to do:\n{done.stderr}")
    return spent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=7)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory(prefix="gpuwhy-") as scratch:
        study = finished_study(Path(scratch, "study"))
        sides = {
            "Snakemake, 1,000 trivial rules": (SNAKEMAKE, finished_workflow(Path(scratch, "rules"), RULES)),
            "gpuwhy run, the study": (GPUWHY, study),
            "snakemake, the study": ([*SNAKEMAKE, "-s", str(bundled.SNAKEFILE), "-C", "study=study.yaml"], study),
            "Snakemake, 1,000 jobs of one rule": (SNAKEMAKE, finished_workflow(Path(scratch, "one"), ONE_RULE)),
        }
        # The sides alternate, and the first round only warms the caches.
        rounds = [[seconds(*side) for side in sides.values()] for _ in range(runs + 1)][1:]
    times = list(zip(*rounds, strict=True))
    medians = [statistics.median(each) for each in times]
    for name, median, each in zip(sides, medians, times, strict=True):
        print(f"{name:36} median {median:.2f} s ({min(each):.2f} to {max(each):.2f}), ratio {median / medians[0]:.2f}")
    ratio = max(medians[1:3]) / medians[0]
    print(f"The study takes {ratio:.2f} times as long as the trivial rules; the target is at most {MOST_RATIO:g}.")
    return int(ratio > MOST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
