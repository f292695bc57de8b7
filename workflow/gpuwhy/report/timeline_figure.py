"""Draw one repetition of a timeline, with its critical path."""

from matplotlib.patches import Patch

from gpuwhy.claims.facts import Json
from gpuwhy.report import figures
from gpuwhy.units import shortened

COLOURS = {
    "kernel": "#8fb4ec",
    "transfer": "#7fd0c8",
    "pageable_copy": "#2fa39a",
    "collective_wait": "#b79a72",
    "host_work": "#f2b347",
    "blocking_sync": "#ec7f73",
    "allocation": "#c49be0",
    "launch_overhead": "#a9cf7c",
    "stream_dependency": "#ef9fc6",
    "one_off": "#b8bec8",
    "unexplained": "#7d8694",
    "range": "#e4e8ee",
}
CHARACTERS_ACROSS = 135  # of the label's font, in the width of the axes


def timeline(view: Json) -> str:
    lanes, total = view["lanes"], view["duration_ns"]
    with figures.canvas(1.2 + 0.34 * len(lanes)) as axes:
        for y, lane in enumerate(lanes):
            bars = lane["bars"]
            axes.broken_barh(
                [(bar["start_ns"], max(bar["end_ns"] - bar["start_ns"], total / 1500)) for bar in bars],
                (y - 0.38, 0.76),
                facecolors=[COLOURS[bar["part"]] for bar in bars],
                edgecolors=[figures.INK if bar["critical"] else "white" for bar in bars],
                linewidths=[0.9 if bar["critical"] else 0.3 if len(bars) < 150 else 0 for bar in bars],
            )
            for bar in bars:
                room = int((bar["end_ns"] - bar["start_ns"]) / total * CHARACTERS_ACROSS)
                if bar["label"] and room >= min(len(bar["label"]), 8):
                    middle = (bar["start_ns"] + bar["end_ns"]) / 2
                    axes.text(middle, y, shortened(bar["label"], room), ha="center", va="center", fontsize=7.5)
        used = {bar["part"] for lane in lanes for bar in lane["bars"]} - {"range"}
        keys = [Patch(facecolor=colour, label=part) for part, colour in COLOURS.items() if part in used]
        if any(bar["critical"] for lane in lanes for bar in lane["bars"]):
            keys.append(Patch(facecolor="white", edgecolor=figures.INK, label="on the critical path"))
        axes.legend(handles=keys, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=6, frameon=False, fontsize=8.5)
        figures.label_rows(axes, [lane["name"] for lane in lanes])
        axes.set_xlim(0, total)
        figures.time_axis(axes, "time under the profiler")
        return figures.svg(axes)
