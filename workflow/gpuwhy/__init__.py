"""gpuwhy: why a GPU program is slow, with evidence.

The measured process imports this module too, so it imports nothing until one of its names is used.
"""

__version__ = "0.1.0"

# Where each public name lives. __init__.pyi gives them to type checkers.
_HOMES = {
    "diagnose": "gpuwhy.api.diagnoses",
    "ProfileDiagnosis": "gpuwhy.api.diagnoses",
    "RanksDiagnosis": "gpuwhy.api.diagnoses",
    "TraceDiagnosis": "gpuwhy.api.diagnoses",
    "load": "gpuwhy.api.results",
    "Results": "gpuwhy.api.results",
    "run": "gpuwhy.api.studies",
    "GpuwhyError": "gpuwhy.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpuwhy' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> "list[str]":
    return sorted([*globals(), *_HOMES])
