"""Draw the map of ranks by steps."""

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.ticker import FuncFormatter, MaxNLocator

from gpuwhy.analysis.ranks.result import JobDiagnosis
from gpuwhy.analysis.timeline import causes
from gpuwhy.report.study import figures
from gpuwhy.units import duration

LEAST_TOP = 0.2  # of a step: the darkest colour is for no less, so that jitter stays pale
MOST_LABELLED = 24, 12  # ranks and steps, for each cell to have its figure
MOST_CELLS = 128, 64  # beyond so many, a cell shows the latest of several
LEAST_LABELLED = 0.03  # of a step


def ranks_by_steps(job: JobDiagnosis, narrow: bool = False) -> str:
    steps, step_ns = job.step_numbers, job.saving_base_ns / len(job.step_numbers)
    late_ns = np.array([each.late_ns or np.full(len(steps), np.nan) for each in job.ranks], float)
    top_ns = max(float(np.nanmax(late_ns)), LEAST_TOP * step_ns)
    rows, columns = (np.r_[0 : n : -(-n // most), n] for n, most in zip(late_ns.shape, MOST_CELLS, strict=True))
    cells = np.fmax.reduceat(np.fmax.reduceat(late_ns, rows[:-1], 0), columns[:-1], 1)
    colours = LinearSegmentedColormap.from_list("late", ["#f4f6f9", causes.load()["straggler"].colour])
    has_room = len(late_ns) <= MOST_LABELLED[0] and len(steps) <= MOST_LABELLED[1] // (3 if narrow else 1)
    with figures.canvas(min(1.3 + 0.3 * len(late_ns), 7.5), narrow) as axes:
        mesh = axes.pcolormesh(
            columns - 0.5,
            rows - 0.5,
            cells,
            cmap=colours,
            norm=Normalize(0, top_ns, clip=True),
            edgecolors="white",
            linewidth=1 if len(cells) <= MOST_LABELLED[0] else 0,
            rasterized=cells.size > np.prod(MOST_LABELLED),
        )
        for rank, step in np.argwhere((late_ns >= LEAST_LABELLED * step_ns) & has_room):
            ink = "white" if late_ns[rank, step] > 0.7 * top_ns else figures.INK
            axes.text(
                step, rank, f"+{duration(late_ns[rank, step])}", ha="center", va="center", fontsize=8.5, color=ink
            )
        axes.set_xticks(ticks := _ticks(len(steps), 6 if narrow else 16, []), [str(steps[at]) for at in ticks])
        late = [at for at, each in enumerate(job.ranks) if each.rank in job.stragglers]
        ticks = _ticks(len(job.ranks), MOST_LABELLED[0], late)
        axes.set_yticks(ticks, [f"rank {job.ranks[at].rank}" for at in ticks])
        axes.invert_yaxis()
        axes.set_xlabel("step")
        bar = axes.figure.colorbar(
            mesh, ax=axes, location="bottom" if narrow else "right", ticks=MaxNLocator(3), aspect=15 + len(cells) ** 0.7
        )
        bar.formatter = FuncFormatter(lambda ns, _: duration(ns) if ns else "0")
        bar.set_label("later than peers")
        return figures.svg(axes)


def _ticks(count: int, most: int, wanted: list[int]) -> list[int]:
    """The wanted positions, and others at even distances, none too near another."""
    gap, kept = -(-count // most), list[int]()
    for at in (*wanted, *range(0, count, gap)):
        kept += [at] if all(abs(at - other) >= gap for other in kept) else []
    return sorted(kept)
