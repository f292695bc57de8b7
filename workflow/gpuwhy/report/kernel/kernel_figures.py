"""A kernel's ceilings and stalls, for one launch or for several variants of it."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.ticker import PercentFormatter

from gpuwhy.analysis.kernel.diagnosis import Diagnosed
from gpuwhy.report.render.blocks import LEAST_REST, REST_COLOUR, Share, Span, Split, Strong
from gpuwhy.report.study.figures import BLUE, INK, canvas, label_rows, svg, time_axis
from gpuwhy.units import duration, shortened

COLOURS = ("#d9822b", BLUE, "#1a7f41", "#8a4fb0")
STALL_COLOURS = ("#1d5bb8", "#d9822b", "#1a7f41", "#b3382c", "#8a4fb0")
BAR_COLOURS = ("#8fb4ec", "#f2b347", "#a9cf7c", "#ec9a91", "#c49be0")  # pale, to be written on
CEILINGS_SHOWN = 6
LEAST_STALL = 0.03  # of the longest bar


def legend_entry(name: str) -> str:
    """Matplotlib leaves a name that starts with _ out of a legend."""
    return shortened(name, 24).lstrip("_") or "_ "


def ceilings(kernels: Mapping[str, Diagnosed], *, narrow: bool = False) -> str:
    shares = [{each.label: each.utilisation.value for each in k.ceilings} for k in kernels.values()]
    # A unit that one profile lacks is not idle there, so it is left out unless it is another's busiest.
    names = dict.fromkeys(name for each in shares for name in each if all(name in other for other in shares))
    names |= dict.fromkeys(next(iter(each)) for each in shares if each)
    labels = sorted(names, key=lambda name: -max(each.get(name, 0) for each in shares))[:CEILINGS_SHOWN]
    height = 0.76 / len(kernels)
    with canvas(1.0 + 0.6 * narrow + (0.16 + 0.13 * len(kernels)) * len(labels), narrow) as axes:
        for i, (colour, name, each) in enumerate(zip(COLOURS, kernels, shares, strict=False)):
            rows = np.arange(len(labels)) - 0.38 + height * (i + 0.5)
            axes.barh(rows, [each.get(label, 0) for label in labels], height, color=colour, label=legend_entry(name))
        label_rows(axes, [label.removeprefix("the ") for label in labels], narrow)
        axes.axvline(1, color=INK, lw=1.2)
        gap = "\n" if narrow else " "
        axes.set(xlim=(0, 1.02), xlabel=f"the unit's busy time at peak rate{gap}/ the launch's duration")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        if narrow:
            axes.figure.legend(loc="outside upper center", ncols=2, frameon=False)
        else:
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
        return svg(axes)


def split(kernel: Diagnosed, *of: Span) -> Iterator[Split]:
    """The one bar for a launch. It needs the stall reasons. `of` ends the title."""
    shares = {each.meaning: each.share.value for each in kernel.stalls}
    if not (shares and kernel.duration_ns):
        return
    parts = [(reason, shares[reason], colour) for reason, colour in zip(_largest([shares]), BAR_COLOURS, strict=False)]
    if (rest := 1 - sum(share for _, share, _ in parts)) >= LEAST_REST:
        parts.append(("other states", rest, REST_COLOUR))
    yield Split(
        [Strong("Where the kernel's time goes"), *of],
        [
            Share(label[0].upper() + label[1:], share, duration(share * kernel.duration_ns), c)
            for label, share, c in parts
        ],
        "The time is divided by the stall reasons: what its warps wait for. A warp is 32 threads that run together.",
    )


def stalls(kernels: Mapping[str, Diagnosed], *, narrow: bool = False) -> str:
    """Each bar is as long as its launch, so that a fix shows as a part that has gone."""
    times = [
        {each.meaning: each.share.value * (kernel.duration_ns or 1) for each in kernel.stalls}
        for kernel in kernels.values()
    ]
    reasons = _largest(times)
    with canvas(1.35 + 0.16 * len(reasons) * narrow + 0.4 * len(kernels), narrow) as axes:
        start = np.zeros(len(times))
        for colour, reason in zip(STALL_COLOURS, reasons, strict=False):
            widths = np.array([each.get(reason, 0) for each in times])
            axes.barh(range(len(times)), widths, 0.62, start, color=colour, label=reason)
            start = start + widths
        rest = np.array([sum(each.values()) for each in times]) - start
        axes.barh(range(len(times)), rest, 0.62, start, color=REST_COLOUR, label="other states")
        label_rows(axes, list(kernels), narrow)
        gap = "\n" if narrow else " "
        time_axis(axes, f"the launch's duration,{gap}split as its warps' cycles are")
        axes.figure.legend(loc="outside upper center", ncols=1 if narrow else 2, frameon=False, fontsize=9)
        return svg(axes)


def _largest(times: Sequence[Mapping[str, float]]) -> list[str]:
    longest = max(sum(each.values()) for each in times)
    most = {reason: max(other.get(reason, 0) for other in times) for each in times for reason in each}
    ranked = sorted(most, key=lambda reason: -most[reason])
    return [reason for reason in ranked if most[reason] >= LEAST_STALL * longest][: len(STALL_COLOURS)]
