"""Where the workflow, schemas, shipped studies and recordings are, in a checkout or a wheel."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
ROOT = PACKAGE / "bundle" if (PACKAGE / "bundle").is_dir() else PACKAGE.parents[1]
SNAKEFILE = ROOT / "Snakefile"
SCHEMAS = ROOT / "schemas"
STUDIES = ROOT / "config" / "studies"
RECORDINGS = ROOT / "results" / "recorded"


def workflow_files() -> dict[str, str]:
    """The text of the main Snakefile and of its rules, by their paths."""
    paths = [ROOT / "workflow/Snakefile", *sorted(ROOT.glob("workflow/rules/[a-z]*.smk"))]
    return {path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8") for path in paths}
