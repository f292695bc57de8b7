"""Draw one repetition of a timeline, with its critical path."""

from bisect import bisect_right
from functools import cache

from matplotlib.axes import Axes
from matplotlib.font_manager import findfont, get_font
from matplotlib.patches import Patch

from gpuwhy.analysis.timeline import causes
from gpuwhy.analysis.timeline.result import View
from gpuwhy.report.study import figures
from gpuwhy.units import shortened

COLOURS = {
    "kernel": "#8fb4ec",
    "transfer": "#7fd0c8",
    **{name: cause.colour for name, cause in causes.load().items()},
    "one_off": "#b8bec8",
    "unexplained": "#7d8694",
    "missing": "#d9d4c7",
    "range": "#e4e8ee",
}
LABEL_PT, LABEL_GAP_PT = 7.5, 4
ROUNDED_UP = 1.05  # a browser may give each letter whole pixels
LEAST_CHARACTERS = 8


def timeline(view: View) -> str:
    lanes, total = view.lanes, view.duration_ns
    with figures.canvas(1.2 + 0.34 * len(lanes)) as axes:
        for y, lane in enumerate(lanes):
            bars = lane.bars
            axes.broken_barh(
                [(bar.start_ns, max(bar.end_ns - bar.start_ns, total / 1500)) for bar in bars],
                (y - 0.38, 0.76),
                facecolors=[COLOURS[bar.part] for bar in bars],
                edgecolors=[figures.INK if bar.critical else "white" for bar in bars],
                linewidths=[0.9 if bar.critical else 0.3 if len(bars) < 150 else 0 for bar in bars],
            )
        used = {bar.part for lane in lanes for bar in lane.bars} - {"range"}
        keys = [Patch(facecolor=colour, label=part) for part, colour in COLOURS.items() if part in used]
        if any(bar.critical for lane in lanes for bar in lane.bars):
            keys.append(Patch(facecolor="white", edgecolor=figures.INK, label="on the critical path"))
        axes.legend(handles=keys, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=6, frameon=False, fontsize=8.5)
        figures.label_rows(axes, [lane.name for lane in lanes])
        axes.set_xlim(0, total)
        figures.time_axis(axes, "time under the profiler")
        _label_bars(axes, view)
        return figures.svg(axes)


def _label_bars(axes: Axes, view: View) -> None:
    """Last, since the rows' names decide how wide the bars are."""
    points_per_ns = figures.settled_width_pt(axes) / max(view.duration_ns, 1)
    for y, lane in enumerate(view.lanes):
        for bar in lane.bars:
            if label := _fitted(bar.label, (bar.end_ns - bar.start_ns) * points_per_ns - LABEL_GAP_PT):
                middle = (bar.start_ns + bar.end_ns) / 2
                axes.text(middle, y, label, ha="center", va="center", fontsize=LABEL_PT)


def _fitted(label: str, room_pt: float) -> str:
    """As much of it as fits, or nothing where too little would be left to read."""
    fitting = bisect_right(range(1, len(label) + 1), room_pt, key=lambda size: _width_pt(shortened(label, size)))
    return shortened(label, fitting) if fitting >= min(len(label), LEAST_CHARACTERS) else ""


def _width_pt(text: str) -> float:
    return ROUNDED_UP * sum(map(_advance_pt, text))


@cache
def _advance_pt(character: str) -> float:
    """In the font that the figure asks for first. A browser's usual stand-ins for it are narrower."""
    font = get_font(findfont("DejaVu Sans"))
    if not font.get_char_index(ord(character)):
        return LABEL_PT  # as wide as another font may make it
    font.set_size(LABEL_PT, 72)
    return float(font.load_char(ord(character)).linearHoriAdvance) / 2**16
