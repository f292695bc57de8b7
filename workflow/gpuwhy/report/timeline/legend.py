"""The words and the colour of each thing that a step's time can go on."""

from gpuwhy.analysis.timeline import causes

_NO_CAUSE = {
    "kernel": ("Kernels", "#b9d0f3"),
    "transfer": ("Copies and collectives", "#7fd0c8"),
    "compute": ("Computing", "#b9d0f3"),
    "one_off": ("One-off costs", "#b8bec8"),
    "unexplained": ("Unexplained", "#98a0ad"),
    "missing": ("Missing from the trace", "#d9d4c7"),
    "range": ("Range or module", "#dde2ea"),
    "operator": ("Operator", "#d9d0f0"),
}


def label(part: str) -> str:
    return _known(part)[0]


def colour(part: str) -> str:
    return _known(part)[1]


def _known(part: str) -> tuple[str, str]:
    """A stored result may name a cause that this version lacks."""
    cause = causes.load().get(part)
    return (cause.label, cause.colour) if cause else _NO_CAUSE.get(part, (part, _NO_CAUSE["one_off"][1]))
