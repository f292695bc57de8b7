"""Draw rows of bars: a step's timeline, and its flame graph. Each is a picture, and the data for charts.js."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby

import numpy as np
from matplotlib.font_manager import findfont, get_font
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path

from gpuwhy.analysis.timeline.result import Bar, Finding, Lane, View
from gpuwhy.report.render.blocks import Choice, Figure
from gpuwhy.report.study import figures
from gpuwhy.report.timeline import legend
from gpuwhy.units import printable, shortened

LABEL_PT, LABEL_GAP_PT, ROW_NAME_PT = 7.5, 4, 9
ROW_IN, KEYS_ROW_IN, AXIS_IN = 0.26, 0.2, 0.5
KEYS_IN_A_ROW = 5
CELLS = 300  # across a picture: the bars that start in one, and are no longer, are drawn as one
ROUNDED_UP = 1.05  # a browser may give each letter whole pixels
LEAST_CHARACTERS = 8
LONGEST_ROW_NAME = 32


def choices(name: str, view: View | None, findings: Sequence[Finding]) -> dict[int, Choice]:
    """By position, the findings that have a place in the timeline called `name`."""
    return {
        at: Choice(f"{at + 1}. {legend.label(each.cause)}", f"{name}-finding-{at + 1}", legend.colour(each.cause))
        for at, (each, place) in enumerate(zip(findings, view.places if view else (), strict=False))
        if place
    }


def step(name: str, view: View, findings: Sequence[Finding], caption: str) -> Figure:
    chosen = choices(name, view, findings)
    lanes = [*(Lane(each.label, view.places[at]) for at, each in chosen.items()), *view.lanes]
    axis = "Time under the profiler"
    caption += " A numbered row shows where that finding is." * bool(chosen)
    if any(bar.count > 1 for lane in lanes for bar in lane.bars):
        caption += " There are too many events to draw each, so close ones are one bar, as long as they are together."
    data = _data(lanes, view.duration_ns, axis, [each.anchor for each in chosen.values()])
    return Figure(name, _picture(lanes, view.duration_ns, axis), caption, chart=data, choices=[*chosen.values()])


def flame(name: str, lanes: Sequence[Lane], caption: str) -> Figure:
    total_ns, axis = max(lanes[0].bars[0].end_ns, 1), "GPU time"
    return Figure(
        name, _picture(lanes, total_ns, axis), caption, chart=_data(lanes, total_ns, axis) | {"is_flame": True}
    )


def _keys(lanes: Sequence[Lane]) -> dict[str, tuple[str, str]]:
    used = dict.fromkeys(bar.part for lane in lanes for bar in lane.bars)
    return {part: (legend.label(part), legend.colour(part)) for part in used}


def _data(lanes: Sequence[Lane], total_ns: int, axis: str, anchors: Sequence[str] = ()) -> dict[str, object]:
    """`anchors` are those of the first lanes. A bar's start counts from the start of the one before it."""
    keys, texts = _keys(lanes), {"": 0}
    parts = {part: at for at, part in enumerate(keys)}

    def packed(bars: Sequence[Bar]) -> Iterator[list[int]]:
        last = 0
        for bar in bars:
            label, within = texts.setdefault(bar.label, len(texts)), texts.setdefault(bar.within, len(texts))
            rest = [within, bar.count] if bar.count > 1 else [within] if within else []
            yield [bar.start_ns - last, bar.end_ns - bar.start_ns, parts[bar.part], label, *rest]
            last = bar.start_ns

    rows: list[dict[str, object]] = [{"name": _row_name(lane), "bars": list(packed(lane.bars))} for lane in lanes]
    for row, anchor in zip(rows, anchors, strict=False):
        row["place"] = anchor
    names = list(map(printable, texts))
    return {"duration": total_ns, "axis": axis, "rows": rows, "texts": names, "keys": list(keys.values())}


def _row_name(lane: Lane) -> str:
    return shortened(lane.name, LONGEST_ROW_NAME)


def _picture(lanes: Sequence[Lane], total_ns: int, axis: str) -> str:
    keys = _keys(lanes)
    left_in = 0.15 + max(_width_pt(_row_name(lane)) for lane in lanes) * ROW_NAME_PT / LABEL_PT / 72
    margins = figures.Margins(left_in, 0.1 + KEYS_ROW_IN * -(-len(keys) // KEYS_IN_A_ROW), AXIS_IN)
    with figures.canvas(ROW_IN * len(lanes) + margins.top_in + AXIS_IN, margins=margins) as axes:
        points_per_ns = axes.get_position().width * figures.WIDTH_IN * 72 / total_ns
        boxes: dict[str, list[list[tuple[float, float]]]] = defaultdict(list)
        for y, lane in enumerate(lanes):
            axes.text(-4 / points_per_ns, y, _row_name(lane), ha="right", va="center", fontsize=ROW_NAME_PT)
            for start, end, part in _thinned(lane.bars, total_ns / CELLS):
                # A gap parts long neighbours, and the shortest bar still shows.
                end = max(end - 0.6 / points_per_ns * ((end - start) * points_per_ns > 4), start + 0.3 / points_per_ns)
                boxes[part].append([(start, y - 0.44), (end, y - 0.44), (end, y + 0.44), (start, y + 0.44)])
            for bar in lane.bars:
                if (room_pt := (bar.end_ns - bar.start_ns) * points_per_ns - LABEL_GAP_PT) > LABEL_PT and (
                    label := _fitted(bar.label or keys[bar.part][0], room_pt)
                ):
                    axes.text((bar.start_ns + bar.end_ns) / 2, y, label, ha="center", va="center", fontsize=LABEL_PT)
        for part, corners in boxes.items():
            path = Path.make_compound_path_from_polys(np.array(corners))
            axes.add_artist(PathPatch(path, facecolor=keys[part][1], linewidth=0, gid=f"bars-{part}"))
        handles = [Patch(facecolor=colour, label=label) for label, colour in keys.values()]
        axes.figure.legend(handles=handles, loc="upper center", ncols=KEYS_IN_A_ROW, frameon=False, fontsize=8.5)
        axes.set(xlim=(0, total_ns), ylim=(len(lanes) - 0.4, -0.6), yticks=[])
        figures.time_axis(axes, axis)
        return figures.svg(axes)


def _thinned(bars: Sequence[Bar], cell_ns: float) -> Iterator[tuple[float, float, str]]:
    def length(bar: Bar) -> int:
        return bar.end_ns - bar.start_ns

    for _, group in groupby(bars, lambda bar: (bar.start_ns // cell_ns, length(bar) > cell_ns)):
        alike = list(group)
        yield alike[0].start_ns, alike[0].start_ns + sum(map(length, alike)), max(alike, key=length).part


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
