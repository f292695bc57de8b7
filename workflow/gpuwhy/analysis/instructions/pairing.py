"""Pair the source lines of two builds of a kernel."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import PureWindowsPath

from gpuwhy.formats.sass import Instruction, Place

Groups = Mapping[Place, Sequence[Instruction]]
Pair = tuple[Place | None, Place | None]

LEAST_LIKENESS = 0.15  # below this, two lines are shown apart
MOVED_MARGIN = 1.1  # how much better content must pair than line numbers do, to conclude that lines moved
MOST_CELLS = 250_000  # of the alignment, which takes some seconds at this size
_MEMORY_WEIGHT = 4  # what a line loads and stores says more about it than its arithmetic on addresses


@cache
def file_name(path: str) -> str:
    return PureWindowsPath(path).name


def source_of(sources: Mapping[str, str], file: str) -> str | None:
    """By its path, or else by its name where that is unique: a build's folders are seldom the reader's."""
    named = [text for path, text in sources.items() if file_name(path) == file_name(file)]
    return sources.get(file, named[0] if len(named) == 1 else None)


@lru_cache(maxsize=16)
def _lines(text: str) -> list[str]:
    return text.split("\n")


def source_line(sources: Mapping[str, str], place: Place) -> str | None:
    lines = _lines(text) if (text := source_of(sources, place.file)) else []
    return lines[place.line - 1].strip() if 0 < place.line <= len(lines) else None


def pair(before: Groups, after: Groups, old: Mapping[str, str], new: Mapping[str, str]) -> list[Pair]:
    """Lines of an unchanged file pair by number, and the rest by likeness, in order.

    Without the sources' text, whichever of the two ways pairs the instructions better says if the file changed.
    """
    traits = [{place: _traits(code) for place, code in side.items()} for side in (before, after)]
    texts = [{place: source_line(files, place) for place in side} for side, files in ((before, old), (after, new))]

    @cache
    def score(a: Place, b: Place) -> float:
        shared = (traits[0][a] & traits[1][b]).total()
        same_text = bool(texts[0][a]) and texts[0][a] == texts[1][b]
        return shared / (traits[0][a].total() + traits[1][b].total() - shared) + same_text

    def aligned(fixed: Mapping[Place, Place]) -> dict[Place, Place]:
        taken = set(fixed.values())
        left, right = [a for a in _ordered(before) if a not in fixed], [b for b in _ordered(after) if b not in taken]
        return {**fixed, **_align(left, right, score)}

    numbered = {(file_name(b.file), b.line): b for b in after}
    same_number = {a: numbered.pop(key) for a in before if (key := (file_name(a.file), a.line)) in numbered}
    files = {a: (source_of(old, a.file), source_of(new, b.file)) for a, b in same_number.items()}
    certain = {a: b for a, b in same_number.items() if files[a][0] is not None and files[a][0] == files[a][1]}
    possible = {a: b for a, b in same_number.items() if a in certain or None in files[a]}
    chosen = aligned(possible)
    if possible != certain:
        moved = aligned(certain)
        if sum(map(score, moved, moved.values())) > MOVED_MARGIN * sum(map(score, chosen, chosen.values())):
            chosen = moved
    return _interleaved(_ordered(before), _ordered(after), chosen)


def _traits(code: Sequence[Instruction]) -> Counter[str]:
    """Coarse enough that a line is like itself in another precision or width, and fine enough to tell lines apart."""
    traits: Counter[str] = Counter()
    for each in code:
        traits[each.mnemonic] += 1
        if each.space not in (None, "constant"):
            traits[f"{each.space} {each.stores}"] = _MEMORY_WEIGHT
        elif each.opcode[1:4] in ("ADD", "MUL", "FMA", "MMA") and each.opcode[0] in "FDH":
            traits["arithmetic"] = _MEMORY_WEIGHT
    return traits


def _ordered(groups: Groups) -> list[Place]:
    files = {file: rank for rank, file in enumerate(dict.fromkeys(place.file for place in groups))}
    return sorted(groups, key=lambda place: (files[place.file], place.line))


def _align(left: list[Place], right: list[Place], score: Callable[[Place, Place], float]) -> dict[Place, Place]:
    """The pairs, in order on both sides, with the greatest total score."""
    if len(left) * len(right) > MOST_CELLS:
        return {}
    best = [[0.0] * (len(right) + 1) for _ in range(len(left) + 1)]
    for i, a in enumerate(left):
        for j, b in enumerate(right):
            gain = score(a, b)
            best[i + 1][j + 1] = max(best[i][j + 1], best[i + 1][j], best[i][j] + gain * (gain >= LEAST_LIKENESS))
    pairs = {}
    i, j = len(left), len(right)
    while i and j:
        if best[i][j] == best[i - 1][j]:
            i -= 1
        elif best[i][j] == best[i][j - 1]:
            j -= 1
        else:
            i, j = i - 1, j - 1
            pairs[left[i]] = right[j]
    return pairs


def _interleaved(left: list[Place], right: list[Place], pairs: Mapping[Place, Place]) -> list[Pair]:
    """In the order of the old source, with each new line after the paired line that it follows."""
    partner = {b: a for a, b in pairs.items()}
    added: dict[Place | None, list[Pair]] = {}
    last = None
    for b in right:
        if b in partner:
            last = partner[b]
        else:
            added.setdefault(last, []).append((None, b))
    rows: list[Pair] = []
    waiting = added.get(None, [])
    for a in left:
        if a in pairs:
            rows += [*waiting, (a, pairs[a])]
            waiting = added.get(a, [])
        else:
            rows.append((a, None))
    return rows + waiting
