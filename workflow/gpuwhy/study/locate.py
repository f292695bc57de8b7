"""Find a study from a path or a shipped study's name."""

from pathlib import Path

from gpuwhy import bundled
from gpuwhy.errors import GpuwhyError, suggest


def locate(name_or_file: str) -> Path:
    shipped = {path.stem: path for path in sorted(bundled.STUDIES.glob("*.yaml"))}
    path = Path(name_or_file)
    if path.is_file():
        return path
    if name_or_file in shipped:
        return shipped[name_or_file]
    if (path / "study.yaml").is_file():
        return path / "study.yaml"
    raise GpuwhyError(f"{name_or_file}: no such study file, nor a shipped study; {suggest(name_or_file, shipped)}")
