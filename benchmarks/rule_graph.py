"""Draw docs/rulegraph.svg, the default study's rules as `snakemake --rulegraph` gives them. It needs Graphviz.

python benchmarks/rule_graph.py
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from gpuwhy import bundled
from kernel_accuracy import replay

STUDY = "pagerank"
PICTURE = bundled.ROOT / "docs/rulegraph.svg"


def dot(folder: Path) -> str:
    """The graph, with its nodes named after their rules. `folder` has results in which the checkpoint has run."""
    command = [sys.executable, "-m", "snakemake", "--snakefile", str(bundled.SNAKEFILE), "all", "--rulegraph"]
    config = ["--config", f"study={STUDY}", "evidence=recorded"]
    text = subprocess.run([*command, *config], cwd=folder, check=True, capture_output=True, text=True).stdout
    names = dict(re.findall(r'(\d+)\[label = "(\w+)"', text))
    return re.sub(r"(?<=\t)\d+(?=\[| ->)|(?<=-> )\d+", lambda number: names[number[0]], text)


def edges(text: str) -> set[tuple[str, str]]:
    return set(re.findall(r"(\w+) -> (\w+)", text))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        replay(STUDY, Path(scratch, "results"), "explain")
        subprocess.run(["dot", "-Tsvg", "-o", PICTURE], input=dot(Path(scratch)), text=True, check=True)
