"""The roofline of one launch, or of several variants of it."""

import math
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullFormatter

from gpuwhy.analysis.kernel.diagnosis import Diagnosed
from gpuwhy.report.kernel.kernel_figures import COLOURS, legend_entry
from gpuwhy.report.kernel.kernel_text import LEVELS
from gpuwhy.report.study.figures import INK, SOFT, canvas, lay_out, svg
from gpuwhy.units import number, scaled

# A kernel that streams has all its marks in one place, so they nest.
MARKERS: dict[str, dict[str, Any]] = {
    "dram": {"marker": "o", "ms": 5},
    "l2": {"marker": "s", "ms": 9, "mfc": "none"},
    "l1": {"marker": "o", "ms": 15, "mfc": "none"},
    "shared": {"marker": "D", "ms": 8, "mfc": "none"},
}
_WORK = {"flops": ("FLOP/s", "floating-point operations"), "instructions": ("/s", "warp instructions")}


def work_of(kernels: Mapping[str, Diagnosed]) -> str | None:
    """What the roofline counts as work: flops where every launch has some, else instructions; None if neither."""
    lines = [kernel.roofline for kernel in kernels.values() if kernel.roofline and kernel.roofline.slopes]
    if not lines:
        return None
    if all(line.flops_per_s and line.peak_flops_per_s for line in lines):
        return "flops"
    return "instructions" if all(line.instructions_per_s and line.peak_instructions_per_s for line in lines) else None


def roofline(kernels: Mapping[str, Diagnosed], work: str) -> str:
    lines = {name: line for name, kernel in kernels.items() if (line := kernel.roofline) and line.slopes}
    unit, counted = _WORK[work]
    peaks = {"issue rate": max(line.peak_instructions_per_s for line in lines.values())}
    if work == "flops":
        peaks = {name: peak for line in lines.values() for name, peak in line.peak_flops_per_s.items()}
    slopes = {slope.level: slope.peak_bytes_per_s for line in lines.values() for slope in line.slopes}
    per_byte, per_s = attrgetter(f"{work}_per_byte"), attrgetter(f"{work}_per_s")
    top, across = max(peaks.values()), [per_byte(slope) for line in lines.values() for slope in line.slopes]
    left, right = min(*across, top / max(slopes.values())) / 8, max(*across, top / min(slopes.values())) * 4
    bottom = min(*map(per_s, lines.values()), *peaks.values()) / 8
    with canvas(3.9) as axes:
        axes.set(xscale="log", yscale="log", xlim=(left, right), ylim=(bottom, top * 2.5))
        for name, peak in peaks.items():
            axes.plot([peak / max(slopes.values()), right], [peak, peak], color=INK, lw=1.2)
            roof = f"{name.upper() if name.startswith('fp') else name}, {scaled(peak, unit)} "
            axes.text(right, peak * 1.03, roof, ha="right", va="bottom", color=INK, size=9)
        for colour, name in zip(COLOURS, kernels, strict=False):
            for slope in lines[name].slopes if name in lines else ():
                axes.plot(per_byte(slope), per_s(lines[name]), color=colour, mew=1.4, zorder=3, **MARKERS[slope.level])
            axes.plot([], [], color=colour, lw=6, label=legend_entry(name))
        for level in slopes:
            axes.plot([], [], ls="", color=SOFT, label=LEVELS[level], **MARKERS[level])
        axes.legend(loc="center left", bbox_to_anchor=(1.02, 0.5), frameon=False, labelspacing=0.9)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: scaled(value, unit)))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_minor_formatter(NullFormatter())
        axes.tick_params(axis="y", which="minor", length=0)
        axes.set(xlabel=f"{counted} / bytes moved", ylabel=f"{counted} a second")
        _draw_slopes(axes, slopes, top)
        return svg(axes)


def _draw_slopes(axes: Axes, slopes: Mapping[str, float], top: float) -> None:
    """Last of all, since a label's angle depends on the finished layout."""
    lay_out(axes.figure)  # type: ignore[arg-type]
    (left, _), (bottom, _) = axes.get_xlim(), axes.get_ylim()
    (x0, y0), (x1, y1) = axes.transData.transform([(1, 1), (2, 2)])
    angle = math.degrees(math.atan2(y1 - y0, x1 - x0))
    for level, peak in slopes.items():
        if level != "shared" or "l1" not in slopes:  # the two are one memory
            axes.plot([left, top / peak], [left * peak, top], color=SOFT, lw=1)
            name = "L1 and shared" if level == "l1" and "shared" in slopes else LEVELS[level]
            x, text = max(left, bottom / peak) * 1.15, f"{name}, {scaled(peak, 'B/s')}"
            axes.text(x, x * peak * 1.1, text, rotation=angle, rotation_mode="anchor", color=SOFT, size=9)
