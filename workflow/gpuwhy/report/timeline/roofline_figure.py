"""The roofline of a trace's operators."""

import math
from typing import NamedTuple

from matplotlib.ticker import FuncFormatter, MultipleLocator

from gpuwhy.analysis import cards
from gpuwhy.analysis.timeline.result import Diagnosis, OperatorTime
from gpuwhy.report.render.blocks import Figure
from gpuwhy.report.study import figures
from gpuwhy.report.timeline import answer
from gpuwhy.units import duration, number, printable, scaled, shortened

LEAST_SHARE = 0.003  # of the GPU's time: quicker operators lie so low that they would squeeze the rest
NAMED = 3  # in the picture, which has no tooltips
LEAST_APART = 0.2  # powers of ten between two of those, or their numbers would overlap
LEAST_PX, MOST_PX = 7, 30
TERA = 1e12
AXES = ("FLOPs for each byte moved", "TFLOP/s")
KEYS = {
    "arithmetic": ("Nearer the limit of arithmetic", "#d9822b"),
    "memory": ("Nearer the limit of memory", "#4f8be0"),
}
CAPTION = (
    "Each dot is an operator with one set of shapes, and a larger dot takes more GPU time. The lines are the most that "
    "the GPU can do: the slope is its memory's limit, and a flat line is its arithmetic's. A large dot far below them "
    "has the most to gain. FLOPs and bytes are counted from the shapes, so data in the cache can put a dot above them."
)


class _Point(NamedTuple):
    x: float
    y: float
    size_px: float
    colour: str
    name: str
    figures: str
    site: str


class _Roof(NamedTuple):
    name: str
    xs: list[float]
    ys: list[float]


def of(name: str, diagnosis: Diagnosis) -> Figure | None:
    """None where the trace has no shapes, or the GPU's peaks are unknown."""
    peaks = cards.peaks(diagnosis.gpus[0]) if len(set(diagnosis.gpus)) == 1 else None
    least_ns = LEAST_SHARE * sum(each.gpu_ns for each in diagnosis.operators)
    operators = [each for each in diagnosis.operators if each.flops and each.bytes and each.gpu_ns >= least_ns]
    if not (peaks and operators):
        return None
    points = [_point(each, operators[0].gpu_ns, diagnosis.steps_of_work()) for each in operators]
    used = {each.arithmetic or "fp32" for each in operators}
    used |= {"tf32", "bf16"} if any(each.arithmetic in ("fp32", "tf32") for each in operators) else set()
    tops: dict[float, list[str]] = {}
    for arithmetic in (each for each in peaks.flops if each in used):
        tops.setdefault(peaks.flops[arithmetic] / TERA, []).append(arithmetic.upper())
    slope, top = peaks.bytes_s / TERA, max(tops)
    x = [_rounded(min(1, *(p.x for p in points)) / 2), _rounded(max(top / slope, *(p.x for p in points)) * 12)]
    y = [_rounded(min(x[0] * slope, *(p.y for p in points)) / 2.5), _rounded(max(top, *(p.y for p in points)) * 2.5)]
    roofs = [
        _Roof(f"Memory, {scaled(peaks.bytes_s, 'B/s')}", [x[0], _rounded(top / slope)], [_rounded(x[0] * slope), top])
    ]
    roofs += [
        _Roof(f"{' and '.join(names)}, {number(peak)} TFLOP/s", [_rounded(peak / slope), x[1]], [peak, peak])
        for peak, names in tops.items()
    ]
    chart = {"x": x, "y": y, "axes": AXES, "points": points, "roofs": roofs, "keys": list(KEYS.values())}
    return Figure(name, _picture(points, roofs, x, y), CAPTION, chart=chart)


def _rounded(value: float) -> float:
    """So that the page is the same on every machine."""
    return float(f"{value:.4g}")


def _point(operator: OperatorTime, most_ns: int, steps: float) -> _Point:
    assert operator.flops and operator.bytes and operator.bound
    rate = operator.flops / operator.gpu_ns * 1e9
    return _Point(
        _rounded(operator.flops / operator.bytes),
        _rounded(rate / TERA),
        round(max(MOST_PX * math.sqrt(operator.gpu_ns / most_ns), LEAST_PX)),
        KEYS[operator.bound][1],
        shortened(f"{operator.name} {answer.inputs(operator.shapes, operator.dtypes)}", 120),
        f"{duration(operator.gpu_ns / steps)} at {scaled(rate, 'FLOP/s')}: {operator.peak_share or 0:.0%} of the limit",
        printable(operator.site or ""),
    )


def _picture(points: list[_Point], roofs: list[_Roof], x: list[float], y: list[float]) -> str:
    """It plots logarithms, since matplotlib's own logarithmic axes are slow to draw."""

    def logs(values: list[float]) -> list[float]:
        return list(map(math.log10, values))

    with figures.canvas(3.9, margins=figures.Margins(0.85, 0.35, 0.5)) as axes:
        for roof in roofs:
            xs, ys = logs(roof.xs), logs(roof.ys)
            axes.plot(xs, ys, color=figures.SOFT, lw=1.2)
            place = (xs[1], ys[1]) if ys[0] == ys[1] else (sum(xs) / 2, sum(ys) / 2)
            axes.text(*place, f"{roof.name} ", ha="right", va="bottom", color=figures.SOFT, size=9)
        xs, ys = logs([p.x for p in points]), logs([p.y for p in points])
        axes.scatter(xs, ys, [(0.7 * p.size_px) ** 2 for p in points], [p.colour for p in points], alpha=0.8, lw=0)
        apart: dict[tuple[float, float], str] = {}
        for place, point in zip(zip(xs, ys, strict=True), points, strict=True):
            if len(apart) < NAMED and all(math.dist(place, other) > LEAST_APART for other in apart):
                apart[place] = shortened(point.name, 48)
        for at, (place, label) in enumerate(apart.items(), 1):
            axes.text(*place, str(at), ha="center", va="center", size=8)
            axes.text(0.01, 1.03 - 0.06 * at, f"{at}: {label}", transform=axes.transAxes, va="top", size=8)
        handles = [axes.plot([], [], "o", color=colour, label=label)[0] for label, colour in KEYS.values()]
        axes.figure.legend(handles=handles, loc="upper center", ncols=2, frameon=False, fontsize=8.5)
        axes.set(xlim=logs(x), ylim=logs(y), xlabel=AXES[0], ylabel=AXES[1])
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MultipleLocator(1))
            axis.set_major_formatter(FuncFormatter(lambda power, _: number(10**power)))
        return figures.svg(axes)
