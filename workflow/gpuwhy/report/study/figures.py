"""The report's figures, as SVG text that is the same for the same data."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import median
from typing import NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, PercentFormatter

from gpuwhy.claims.outcome import SavingClaim
from gpuwhy.units import duration, shortened

INK, SOFT, BLUE, PALE = "#1c2430", "#596577", "#1d5bb8", "#c9d9f2"
VERDICT_COLOURS = {"supported": "#1a7f41", "refuted": "#b3382c", "inconclusive": "#a87800"}
WIDTH_IN, NARROW_IN = 9.6, 4.0
MOST = 8  # of one kind: a long sweep reads better as a table


class Margins(NamedTuple):
    left_in: float
    top_in: float
    bottom_in: float
    right_in: float = 0.35


@contextmanager
def canvas(height_in: float, narrow: bool = False, margins: Margins | None = None) -> Iterator[Axes]:
    """With `margins`, matplotlib need not lay the figure out, which takes half of its time."""
    style = {
        "svg.hashsalt": "gpuwhy",
        "svg.fonttype": "none",
        "text.parse_math": False,
        "font.size": 10,
        "axes.edgecolor": SOFT,
    }
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type, unused-ignore]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        width_in = NARROW_IN if narrow else WIDTH_IN
        figure = Figure(figsize=(width_in, height_in), layout=None if margins else "constrained")
        if margins:
            left, top, bottom, right = margins
            figure.subplots_adjust(left / width_in, bottom / height_in, 1 - right / width_in, 1 - top / height_in)
        axes = figure.subplots()
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(axis="y", length=0)
        if narrow:
            axes.locator_params(axis="x", nbins=3)
        yield axes


def lay_out(figure: Figure) -> None:
    """`savefig` would draw the whole figure once more to do this."""
    if layout := figure.get_layout_engine():
        dpi = figure.dpi
        FigureCanvasSVG(figure)  # so that letters are measured as in an SVG, which also sets the resolution
        layout.execute(figure)
        figure.dpi = dpi


def svg(axes: Axes) -> str:
    text = io.StringIO()
    assert isinstance(axes.figure, Figure)
    lay_out(axes.figure)
    axes.figure.set_layout_engine(None)
    axes.figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()


def label_rows(axes: Axes, labels: Sequence[str], narrow: bool = False) -> None:
    shown = [shortened(label, 36) for label in labels]
    axes.set_yticks(range(len(labels)), [textwrap.fill(label, 18) for label in shown] if narrow else shown)
    axes.set_ylim(len(labels) - 0.4, -0.6)


def time_axis(axes: Axes, label: str) -> None:
    axes.xaxis.set_major_formatter(FuncFormatter(lambda ns, _: duration(ns) if ns else "0"))
    axes.set_xlabel(label)


def timings(rows: Sequence[tuple[str, Sequence[float]]], label: str, *, is_time: bool, narrow: bool = False) -> str:
    """Each row is a variant, and a figure for each of its processes."""
    with canvas(0.8 + 0.36 * len(rows), narrow) as axes:
        for y, (_, values) in enumerate(rows):
            axes.barh(y, median(values), height=0.6, color=PALE)
            axes.plot(values, [y] * len(values), "o", color=BLUE, ms=4, alpha=0.7)
        label_rows(axes, [variant for variant, _ in rows], narrow)
        if is_time:
            time_axis(axes, label)
        else:
            axes.set_xlabel(shortened(label))
        return svg(axes)


def savings(claims: Sequence[SavingClaim], *, narrow: bool = False) -> str:
    with canvas(1.15 + 0.6 * narrow + 0.36 * len(claims), narrow) as axes:
        axes.axvline(0, color=SOFT, lw=0.6)
        for y, claim in enumerate(claims):
            colour = VERDICT_COLOURS[claim.verdict]
            low, measured, high = claim.saving_ci_low or 0, claim.measured_saving or 0, claim.saving_ci_high or 0
            axes.plot([low, high], [y, y], color=colour, lw=3, alpha=0.5)
            axes.plot(measured, y, "o", color=colour)
            axes.plot(claim.least_saving, y, "|", color=INK, ms=16)
            if claim.predicted_saving is not None:
                axes.plot(claim.predicted_saving, y, "D", color=BLUE, mfc="none", ms=8)
        axes.plot([], [], "o-", color=SOFT, label="measured, with its interval")
        if any(claim.predicted_saving is not None for claim in claims):
            axes.plot([], [], "D", color=BLUE, mfc="none", label="predicted")
        axes.plot([], [], "|", color=INK, ms=12, label="least that the claim needs")
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=1 if narrow else 3, frameon=False)
        label_rows(axes, [claim.id for claim in claims], narrow)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        pair = ("healthy", "slower") if all(claim.regression for claim in claims) else ("new", "old")
        axes.set_xlabel(
            "share of the time saved: 1 − {} time{}/ {} time".format(pair[0], "\n" if narrow else " ", pair[1])
        )
        return svg(axes)
