"""Take programs that know nothing of gpuwhy from `init` to a verdict, as docs/study.md says to. It needs a GPU.

python benchmarks/first_use/trial.py FOLDER [classifier softmax blur]

A program's added.txt is what its user adds after the first run: the report's claim, a gate and a metric.
"""

import shutil
import subprocess
import sys
import time
from pathlib import Path

COMMANDS = {"classifier": ["python3", "train.py"], "softmax": ["python3", "softmax.py"], "blur": ["./blur"]}


def gpuwhy(place: Path, *words: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "gpuwhy", *words], cwd=place, check=True)
    return time.perf_counter() - start


def main(folder: str, *names: str) -> None:
    for name in names or COMMANDS:
        shutil.copytree(Path(__file__).with_name(name), place := Path(folder, name))
        first_s = gpuwhy(place, "init", "--", *COMMANDS[name]) + gpuwhy(place, "run", "study.yaml")
        study = place / "study.yaml"
        kept = [line for line in study.read_text().splitlines() if not line.startswith(("# gate:", "# metric:"))]
        lines = [*kept, *(place / "added.txt").read_text().splitlines()]
        study.write_text("\n".join([*lines, ""]))
        second_s = gpuwhy(place, "run", "study.yaml")
        print(f"{name}: {len(lines)} lines; {first_s:.0f} s to the diagnosis, and {second_s:.0f} s to the verdict")


if __name__ == "__main__":
    main(*sys.argv[1:])
