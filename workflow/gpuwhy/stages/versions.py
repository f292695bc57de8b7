"""Digests of gpuwhy's own code. A change in it derives the results again, so nobody has to raise a version."""

from importlib.metadata import version
from pathlib import Path

from gpuwhy import files
from gpuwhy.evidence import keys

_ANALYSIS = ("study", "statistics", "formats", "analysis", "claims", "stages")
_ALSO = {"report": ("report",), "manifest": ("evidence",)}


def of_stage(stage: str) -> str:
    return keys.digest(keys.code_key(*_ANALYSIS), keys.code_key(*_ALSO.get(stage, ())))


def of_analysis() -> dict[str, str]:
    """For the manifest. A figure depends on the library, the measure of its letters, and the user's settings too."""
    import matplotlib
    from matplotlib import ft2font

    settings = files.sha256(Path(matplotlib.matplotlib_fname()))[: keys.KEY_DIGITS]
    drawing = f"{matplotlib.__version__}, FreeType {ft2font.__freetype_version__}, settings {settings}"
    drawing += f", Bokeh {version('bokeh')}"
    return {"version": of_stage("report"), "matplotlib": drawing}
