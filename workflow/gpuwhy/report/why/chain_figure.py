"""Draw a claim's chain: the claim on top, its sources at the bottom, and a line from each box to what it rests on."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import PurePosixPath
from statistics import fmean
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, tostring

from gpuwhy.claims.outcome import printed
from gpuwhy.report.why.chain import HASH_DIGITS, Chain, File, Step, beneath
from gpuwhy.units import counted, shortened

BOX_WIDTH, BOX_HEIGHT, GAP, ROW_PITCH = 140, 38, 12, 68
CHARACTERS = 17  # that fit a box
SOURCES_SHOWN = 4
SWEEPS = 6  # of ordering the rows; more rarely remove a crossing
_INK, _SOFT, _LINE = "#1c2430", "#4a5566", "#9aa5b5"
_CLAIM, _MEASUREMENT, _DERIVED, _RAW, _SOURCE = "#dfe3ea", "#fcefcf", "#ffffff", "#dbe7f9", "#d9f2e1"
CAPTION = (
    "What the claim rests on, read downwards: measurements (yellow), derived files (white), raw evidence and "
    "builds (blue), and sources (green). A line that others imply is left out."
)


@dataclass(frozen=True)
class _Box:
    title: str
    detail: str
    colour: str
    below: Sequence[str]
    target: str | None = None


def draw(chain: Chain, *, linked: bool) -> str:
    """With `linked`, each box links to its file, by a path that is relative to the report."""
    boxes = dict(_boxes(chain))
    rows, lines = _layers(boxes)
    across = _positions(rows, lines, boxes)
    down = {key: 1 + number * ROW_PITCH for number, row in enumerate(rows) for key in row}
    width = round(max(across[key] + _width(key, boxes) / 2 for key in across)) + 1
    height = max(down.values()) + BOX_HEIGHT + 1
    size = {"width": str(width), "height": str(height), "viewBox": f"0 0 {width} {height}"}
    svg = Element("svg", size | {"xmlns": "http://www.w3.org/2000/svg", "font-family": "sans-serif"})
    SubElement(svg, "rect", width="100%", height="100%", fill="#fff")
    for upper, lower in lines:
        (x0, y0), (x1, y1) = (across[upper], down[upper] + BOX_HEIGHT), (across[lower], down[lower])
        middle, onward = (y0 + y1) / 2, f" v{BOX_HEIGHT}" * (lower not in boxes)
        path = f"M{x0:.0f} {y0} C{x0:.0f} {middle:.0f} {x1:.0f} {middle:.0f} {x1:.0f} {y1}{onward}"
        SubElement(svg, "path", d=path, fill="none", stroke=_LINE)
    for key, box in boxes.items():
        link = {"href": quote(box.target)} if linked and box.target else {}
        group = SubElement(svg, "a" if link else "g", link, transform=f"translate({across[key]:.0f} {down[key]})")
        SubElement(group, "title").text = shortened(f"{box.title}: {box.detail}", 400)
        shape = {"x": str(-BOX_WIDTH // 2), "width": str(BOX_WIDTH), "height": str(BOX_HEIGHT), "rx": "5"}
        SubElement(group, "rect", shape, fill=box.colour, stroke=_LINE)
        for text, y, fill, font in ((box.title, 16, _INK, 12), (box.detail, 31, _SOFT, 11)):
            style = {"y": str(y), "fill": fill, "font-size": str(font), "text-anchor": "middle"}
            SubElement(group, "text", style).text = shortened(text, CHARACTERS + 2 * (font < 12))
    return tostring(svg, encoding="unicode")


def _boxes(chain: Chain) -> Iterator[tuple[str, _Box]]:
    measured = dict(_measurements(chain))
    yield "claim", _Box(chain.claim, chain.verdict, _CLAIM, list(measured), "claims.json")
    yield from measured.items()
    shown = chain.sources if len(chain.sources) <= SOURCES_SHOWN + 1 else chain.sources[:SOURCES_SHOWN]

    def key(source: File) -> str:
        return f"source {shown.index(source)}" if source in shown else "more sources"

    for step in chain.steps:
        implied = beneath(
            chain.steps, [need for each in chain.steps if each.folder in step.needs for need in each.needs]
        )
        below = [*(need for need in step.needs if need not in implied), *dict.fromkeys(map(key, step.sources))]
        yield step.folder, _Box(*_names(step), _RAW if step.machine else _DERIVED, below, step.link)
    for file in shown:
        target = next(step.record.path for step in chain.steps if file in step.sources)  # the source may be withheld
        yield key(file), _Box(PurePosixPath(file.name).name, file.sha256[:HASH_DIGITS], _SOURCE, [], target)
    if more := len(chain.sources) - len(shown):
        yield "more sources", _Box(counted(more, "more source"), "in the jobs' table", _SOURCE, [])


def _names(step: Step) -> tuple[str, str]:
    if step.stage == "build" and step.binaries:
        binary = step.binaries[0]
        return PurePosixPath(binary.name).name, f"built: {binary.sha256[:HASH_DIGITS]}"
    return step.stage, ": ".join(filter(None, [step.variant or "several variants", step.kernel]))


def _measurements(chain: Chain) -> Iterator[tuple[str, _Box]]:
    """Predictions share a box. Gates and loads need none: the timing leads to them."""
    predictions = [each for each in chain.measurements if each.kind == "prediction"]
    for number, each in enumerate(chain.measurements):
        title, detail, steps = each.kind, each.what, each.steps
        if each.kind == "rival":
            title, detail = f"or: {each.what}", printed(each.outcome or "")
        elif predictions and each is predictions[0]:
            title = "predictions"
            detail = f"{sum(p.outcome == 'holds' for p in predictions)} of {len(predictions)} hold"
            steps = list(dict.fromkeys(folder for p in predictions for folder in p.steps))
        elif each.kind in ("prediction", "load", "gate"):
            continue
        yield f"measurement {number}", _Box(title, detail, _MEASUREMENT, steps, "claims.json")


def _layers(boxes: Mapping[str, _Box]) -> tuple[list[list[str]], list[tuple[str, str]]]:
    """Rows of keys, and lines between neighbouring rows. A longer line gets a slot in each row that it passes."""

    @cache
    def height(key: str) -> int:
        return max((height(lower) + 1 for lower in boxes[key].below), default=0)

    def depth(key: str) -> int:
        """Counted up from the sources, so that the jobs of one stage share a row."""
        return 1 if key in boxes["claim"].below else height("claim") - height(key)

    rows: dict[int, dict[str, None]] = defaultdict(dict)
    lines: dict[tuple[str, str], None] = {}
    for key, box in boxes.items():
        rows[depth(key)][key] = None
        for lower in box.below:
            slots = {row: f"{row} to {lower}" for row in range(depth(key) + 1, depth(lower))}
            for row, slot in slots.items():
                rows[row][slot] = None
            lines |= dict.fromkeys(pairwise([key, *slots.values(), lower]))
    return [list(rows[number]) for number in sorted(rows)], list(lines)


def _width(key: str, boxes: Mapping[str, _Box]) -> int:
    return BOX_WIDTH if key in boxes else 0


def _positions(rows: list[list[str]], lines: Sequence[tuple[str, str]], boxes: Mapping[str, _Box]) -> dict[str, float]:
    """The middle of each box and slot. Rows are centred, and ordered by where their neighbours are."""
    widths = [sum(_width(key, boxes) + GAP for key in row) - GAP for row in rows]
    across: dict[str, float] = {}

    def place(number: int) -> None:
        left = 1 + (max(widths) - widths[number]) / 2
        for key in rows[number]:
            across[key] = left + _width(key, boxes) / 2
            left += _width(key, boxes) + GAP

    for number in range(len(rows)):
        place(number)
    for sweep in range(SWEEPS + 1):
        downwards = sweep % 2 == 0
        near = defaultdict(list)
        for upper, lower in lines:
            near[lower if downwards else upper].append(upper if downwards else lower)
        for number in range(len(rows))[:: 1 if downwards else -1]:
            pull = {key: fmean(across[other] for other in near[key] or [key]) for key in rows[number]}
            rows[number].sort(key=pull.__getitem__)
            place(number)
    return across
