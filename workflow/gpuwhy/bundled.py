"""Where the workflow, schemas, shipped studies and recordings are, in a checkout or a wheel."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
ROOT = PACKAGE / "bundle" if (PACKAGE / "bundle").is_dir() else PACKAGE.parents[1]
SNAKEFILE = ROOT / "Snakefile"
SCHEMAS = ROOT / "schemas"
STUDIES = ROOT / "config" / "studies"
RECORDINGS = ROOT / "results" / "recorded"
