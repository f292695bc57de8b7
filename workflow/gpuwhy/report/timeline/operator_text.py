"""A place in the user's program, in words."""

from gpuwhy import units
from gpuwhy.analysis.operators.result import FunctionShare, SiteShare
from gpuwhy.report.render.blocks import Code, Span

LONGEST_SHAPES = 56  # characters


def function(site: SiteShare | FunctionShare) -> list[Span]:
    """The user's function, and the library function that it was in."""
    own, library = site.function, site.library
    spans: list[Span] = (
        [_cut(own.name), f" ({(own.file or '').removeprefix('<study>/')}:{own.line})"]
        if own
        else ["no function of yours"]
    )
    if library:
        spans += [", in ", _cut(library.name), f" ({library.file}:{library.line})" * bool(library.file)]
    return spans


def operator(site: SiteShare) -> list[Span]:
    if not site.operator:
        return []
    spans: list[Span] = ["before " * site.before_operator, _cut(site.operator)]
    if site.shapes:
        spans += [" ", _cut(site.shapes[1:-1], LONGEST_SHAPES)]
    return spans + [f" and {units.counted(site.other_shapes, 'other shape')}"] * bool(site.other_shapes)


def place(sites: list[SiteShare]) -> list[Span]:
    """The first of some sites, with its share where the others matter."""
    if not sites:
        return ["–"]
    site = sites[0]
    share = f"; {units.percent(site.share)} of it" * (site.share < 0.9)
    return [*function(site), ", " * bool(site.operator), *operator(site), share]


def _cut(text: str, longest: int = 48) -> Code:
    shown = units.shortened(text, longest)
    return Code(shown, text if shown != text else None)
