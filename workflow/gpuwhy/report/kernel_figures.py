"""A kernel's roofline, ceilings and stalls, for one launch or for several variants of it."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from gpuwhy.report.figures import BLUE, INK, SOFT, canvas, label_rows, svg
from gpuwhy.report.kernel_text import LEVELS
from gpuwhy.report.wording import Json
from gpuwhy.units import duration, number, scaled, shortened

COLOURS = ("#d9822b", BLUE, "#1a7f41", "#8a4fb0")
STALL_COLOURS = ("#1d5bb8", "#d9822b", "#1a7f41", "#b3382c", "#8a4fb0", "#7fb2e5")
MARKERS = {"dram": "o", "l2": "s", "l1": "^", "shared": "D"}
CEILINGS_SHOWN = 6
LEAST_STALL = 0.03  # of the longest bar


def has_roofline(kernel: Json) -> bool:
    return bool(kernel["roofline"] and kernel["roofline"]["peak_flops_per_s"] and kernel["roofline"]["slopes"])


def roofline(kernels: Mapping[str, Json]) -> str:
    lines = {name: kernel["roofline"] for name, kernel in kernels.items() if has_roofline(kernel)}
    peaks = {name: peak for line in lines.values() for name, peak in line["peak_flops_per_s"].items()}
    slopes = {slope["level"]: slope["peak_bytes_per_s"] for line in lines.values() for slope in line["slopes"]}
    top = max(peaks.values())
    across = [slope["flops_per_byte"] for line in lines.values() for slope in line["slopes"]]
    left, right = min(*across, top / max(slopes.values())) / 6, max(*across, top / min(slopes.values())) * 4
    bottom = min(*(line["flops_per_s"] for line in lines.values()), *peaks.values()) / 5
    with canvas(3.9) as axes:
        axes.set(xscale="log", yscale="log", xlim=(left, right), ylim=(bottom, top * 2.5))
        for name, peak in peaks.items():
            axes.plot([peak / max(slopes.values()), right], [peak, peak], color=INK, lw=1.2)
            roof = f"{name if name == 'matrix' else name.upper()}, {scaled(peak, 'FLOP/s')} "
            axes.text(right, peak * 1.06, roof, ha="right", va="bottom", color=INK, size=9)
        for level, peak in slopes.items():
            if level != "shared" or "l1" not in slopes:  # the two are one memory
                axes.plot([left, top / peak], [left * peak, top], color=SOFT, lw=1)
                name = "L1 and shared" if level == "l1" and "shared" in slopes else LEVELS[level]
                _along(axes, max(left, bottom / peak) * 1.12, peak, f"{name}, {scaled(peak, 'B/s')}")
        for colour, (name, line) in zip(COLOURS, kernels.items(), strict=False):
            if name in lines:
                for slope in line["roofline"]["slopes"]:
                    point = slope["flops_per_byte"], line["roofline"]["flops_per_s"]
                    axes.plot(*point, MARKERS[slope["level"]], color=colour, ms=8, mec="white")
                axes.plot([], [], color=colour, lw=6, label=_entry(name))
        for level in slopes:
            axes.plot([], [], MARKERS[level], color=SOFT, label=f"bytes at {LEVELS[level].replace('Sh', 'sh')}")
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: scaled(value, "FLOP/s")))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_minor_formatter(NullFormatter())
        axes.tick_params(axis="y", which="minor", length=0)
        axes.set_xlabel("floating-point operations / bytes moved")
        return svg(axes)


def _along(axes: Axes, x: float, slope: float, text: str) -> None:
    """A label on a sloping roof. Matplotlib turns an angle in the data's terms into the screen's."""
    angle = float(np.degrees(np.arctan(slope)))
    if np.isclose(angle, 90):  # too steep to be told from upright, so it is taken from the screen
        axes.figure.draw_without_rendering()  # type: ignore[union-attr]
        (x0, y0), (x1, y1) = axes.transData.transform([(x, x * slope), (2 * x, 2 * x * slope)])
        angle = float(np.degrees(np.arctan2(y1 - y0, x1 - x0)))
    axes.text(x, x * slope * 1.12, text, rotation=angle, rotation_mode="anchor", color=SOFT, size=9)


def _entry(name: str) -> str:
    """Matplotlib leaves a name that starts with _ out of a legend."""
    return shortened(name, 24).lstrip("_") or "_ "


def ceilings(kernels: Mapping[str, Json]) -> str:
    shares = [{each["label"]: each["utilisation"]["value"] for each in k["ceilings"]} for k in kernels.values()]
    names = dict.fromkeys(name for each in shares for name in each)
    labels = sorted(names, key=lambda name: -max(each.get(name, 0) for each in shares))[:CEILINGS_SHOWN]
    height = 0.76 / len(kernels)
    with canvas(1.0 + (0.12 + 0.13 * len(kernels)) * len(labels)) as axes:
        for i, (colour, name, each) in enumerate(zip(COLOURS, kernels, shares, strict=False)):
            rows = np.arange(len(labels)) - 0.38 + height * (i + 0.5)
            axes.barh(rows, [each.get(label, 0) for label in labels], height, color=colour, label=_entry(name))
        label_rows(axes, [label.removeprefix("the ") for label in labels])
        axes.axvline(1, color=INK, lw=1.2)
        axes.set(xlim=(0, 1.02), xlabel="the unit's busy time at peak rate / the launch's duration")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
        return svg(axes)


def stalls(kernels: Mapping[str, Json]) -> str:
    """Each bar is as long as its launch, so that a fix shows as a part that has gone."""
    times = [
        {each["meaning"]: each["share"]["value"] * (kernel["duration_ns"] or 1) for each in kernel["stalls"]}
        for kernel in kernels.values()
    ]
    reasons = _largest(times)
    with canvas(1.35 + 0.4 * len(kernels)) as axes:
        start = np.zeros(len(times))
        for colour, reason in zip(STALL_COLOURS, reasons, strict=False):
            widths = np.array([each.get(reason, 0) for each in times])
            axes.barh(range(len(times)), widths, 0.62, start, color=colour, label=reason)
            start = start + widths
        rest = np.array([sum(each.values()) for each in times]) - start
        axes.barh(range(len(times)), rest, 0.62, start, color="#c5ccd6", label="other states")
        label_rows(axes, list(kernels))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda ns, _: duration(ns) if ns else "0"))
        axes.set_xlabel("the launch's duration, split as its warps' cycles are")
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, fontsize=9)
        return svg(axes)


def _largest(times: Sequence[Mapping[str, float]]) -> list[str]:
    longest = max(sum(each.values()) for each in times)
    most = {reason: max(other.get(reason, 0) for other in times) for each in times for reason in each}
    ranked = sorted(most, key=lambda reason: -most[reason])
    return [reason for reason in ranked if most[reason] >= LEAST_STALL * longest][: len(STALL_COLOURS) - 1]
