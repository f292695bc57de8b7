"""A place in the user's program, in words."""

from gpuwhy import units
from gpuwhy.analysis.operators.result import FunctionShare, SiteShare
from gpuwhy.report.render.blocks import Span
from gpuwhy.report.render.full_names import cut

LONGEST_NAME, LONGEST_SHAPES = 48, 56  # characters
NEARLY_ALL = 0.9  # a site with this share needs no figure


def function(site: SiteShare | FunctionShare) -> list[Span]:
    """The user's function, and the library function that it was in."""
    own, library = site.function, site.library
    spans: list[Span] = (
        [cut(own.name, LONGEST_NAME), f" ({(own.file or '').removeprefix('<study>/')}:{own.line})"]
        if own
        else ["no function of yours"]
    )
    if library:
        spans += [", in ", cut(library.name, LONGEST_NAME), f" ({library.file}:{library.line})" * bool(library.file)]
    return spans


def operator(site: SiteShare) -> list[Span]:
    if not site.operator:
        return []
    spans: list[Span] = ["before " * site.before_operator, cut(site.operator, LONGEST_NAME)]
    if site.shapes:
        spans += [" ", cut(site.shapes[1:-1], LONGEST_SHAPES)]
    return spans + [f" and {units.counted(site.other_shapes, 'other shape')}"] * bool(site.other_shapes)


def place(sites: list[SiteShare]) -> list[Span]:
    """The first of some sites, with its share where the others matter."""
    if not sites:
        return ["–"]
    site = sites[0]
    share = f"; {units.percent(site.share)} of it" * (site.share < NEARLY_ALL)
    return [*function(site), ", " * bool(site.operator), *operator(site), share]
