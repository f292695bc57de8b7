"""What the host was doing in some stretches of its time, by the frames, operators and ranges around them."""

import re
from collections import Counter

import numpy as np

from gpuwhy.analysis.enclosing import NVTX, Enclosing, range_name, unnumbered
from gpuwhy.analysis.pytorch.operators import Moments
from gpuwhy.analysis.pytorch.sites import Places
from gpuwhy.analysis.timeline.model.costs import Model
from gpuwhy.analysis.timeline.model.pauses import Pause
from gpuwhy.formats.traces.trace import UNKNOWN, Ints, Style
from gpuwhy.units import shortened

SAMPLES = 200
LEAST_SHARE = 0.15  # of the samples, to be named
MOST_NAMED = 2


def sampled(model: Model, process: Ints, thread: Ints, start: Ints, end: Ints) -> Moments:
    """Moments at even distances through some stretches of the window."""
    reach = np.cumsum(end - start)
    at = ((np.arange(SAMPLES) + 0.5) * reach[-1] / SAMPLES).astype(np.int64)
    row = np.minimum(np.searchsorted(reach, at, "right"), len(reach) - 1)
    return Moments(process[row], thread[row], end[row] - (reach[row] - at) + model.window.origin)


def _places(model: Model, moments: Moments) -> Places:
    return model.sites.at(moments, np.full(len(moments.time), UNKNOWN))


def site(model: Model, moments: Moments) -> str | None:
    return model.sites.heaviest(_places(model, moments).site)


def share_in(model: Model, moments: Moments, pattern: str) -> float:
    """Of the moments, those whose innermost frame outside PyTorch matches."""
    frames = _places(model, moments).inner
    return float(np.mean([bool(re.search(pattern, model.sites.names[frame])) for frame in frames.tolist()]))


def caller(model: Model, kind: Pause) -> str | None:
    """The site from which most of a pause's time was entered."""
    ranges = model.pauses.kinds[kind].ranges
    longest = int(np.argmax(ranges.end - ranges.start))
    return site(
        model,
        Moments(*(each[[longest]] for each in (ranges.process, ranges.thread, ranges.start + model.window.origin - 1))),
    )


def in_words(model: Model, moments: Moments) -> str:
    """Such as "70% in `data.py:8 (decode)` and 20% in `aten::sort`". Empty where nothing names them."""
    trace, frames = model.trace, _places(model, moments).inner
    operators, ranges = (Enclosing(trace, styles).innermost(*moments) for styles in ([Style.OPERATOR], NVTX))
    names, counts = model.sites.names, Counter[str]()
    for frame, operator, around in zip(frames.tolist(), operators.tolist(), ranges.tolist(), strict=True):
        counts[names[frame] or unnumbered(range_name(trace, operator if operator >= 0 else around) or "")] += 1
    named = [
        each for each in counts.most_common() if each[0] and not each[0].startswith(("ProfilerStep", "enumerate("))
    ]
    shares = ((shortened(name, 70), count / len(frames)) for name, count in named[:MOST_NAMED])
    return " and ".join(f"{share:.0%} in `{name}`" for name, share in shares if share >= LEAST_SHARE)
