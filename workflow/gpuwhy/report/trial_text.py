"""A trial in words, for the terminal and the report alike."""

import re
import shlex
import textwrap
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

from gpuwhy.claims.outcome import IN_STAGE, Outcome
from gpuwhy.claims.trial_outcome import NO_TIME, NO_VARIANT, Gain, Left, Total, Trial, Tried
from gpuwhy.harness import fixes, protocol
from gpuwhy.report.render.terminal import wrapped
from gpuwhy.units import counted, duration, percent, printable, size

FIX_WIDTH = 32  # of the first column; longer words go on to another line
LEAST_ASIDE = 2  # times a step: an untimed step that is shorter is not worth a mention
OTHER_PACE = 1.2  # two timings of the unchanged program that differ by this factor are remarked on
WIDE = 2  # speed-ups that are this many times apart get two significant figures, not three
TOO_WIDE = 3  # an interval whose ends differ by this factor says less than each process's own figure does
HEADERS = ("Fix", ">Predicted", ">Measured", "Effect on the numbers", ">Compiling", ">Peak memory", "Result")
HOW_TO_READ = (
    "Predicted and measured are the share of the step's time that the fix saves. The effect on the numbers is how far "
    "they move from the unchanged program's, on the same weights and batch."
)
ONE_PROCESS = "* From one process of each, which only screens the fix."
KEPT_WITH_OTHERS = "A fix that showed no gain alone is kept where it should help beside the others."
RARE = (
    "The program also spent {} on other work, such as a rollout. The figures here leave that out, since it did not "
    "recur evenly, or soon enough to be timed. To count it, give --step the name of a function that is called once "
    "for each round of that work."
)
UNTRAINED = (
    "No optimizer took a step in the first {:g} s, so these figures are not of training. If the program trains later, "
    "skip what comes before that, or give --step the function that makes one training step."
)
SORTED = (
    "The batches seem to be sorted by size, so the program was timed on steps {} to {}, with and without each fix. "
    "On batches of other sizes, a fix may gain more or less."
)
AS_PATCHED = "gpuwhy timed your program with these very changes, which it made only in memory."
BY_HAND = "The patch leaves out these changes, so make them yourself:"
SHORT_RUN = "A short run can't prove that training converges as before. Compare a longer one before you rely on it."


def opening(trial: Trial) -> str:
    it = "it" if trial.cycle == 1 else "the step"
    busy = "" if trial.gpu_busy_share is None else f" The GPU is busy for {trial.gpu_busy_share:.0%} of {it}."
    step = f"A step of the {trial.ranks} ranks" if trial.ranks > 1 else "A step"
    aside = f"Steps that also save or evaluate are not timed; one took {duration(trial.aside_ns)}."
    pace = f"At first it took {duration(trial.first_step_ns)}: the machine's pace changed during the trial."
    quick, slow = sorted((trial.first_step_ns or trial.step_ns, trial.step_ns))
    more = [*[pace] * (slow > OTHER_PACE * quick), *[aside] * (trial.aside_ns > LEAST_ASIDE * trial.step_ns)]
    more += [f"Only the loop at {printable(trial.loop)} is timed."] if trial.loop and not trial.trains else []
    more += [SORTED.format(*trial.same_steps)] if trial.same_steps else []
    more += [RARE.format(duration(trial.rare_ns))] * bool(trial.rare_ns)
    more += [UNTRAINED.format(trial.waited_s)] * bool(trial.waited_s)
    return " ".join([f"{step} {step_is(trial.step_ns, trial.step, trial.cycle)}{busy}", *more, *trial.late])


def step_is(step_ns: float, ending: str | None, cycle: int) -> str:
    """What follows "A step"."""
    if cycle == 1:
        return f"takes {duration(step_ns)}, and ends with {ending}."
    if ending == protocol.TOKEN_STEP:
        return (
            f"takes {duration(step_ns)}. It generates {cycle} tokens, and includes the long wait for the first of them."
        )
    return (
        f"takes {duration(step_ns)}. It is {cycle} turns of your loop, because one turn in {cycle} takes far longer, "
        f"as after a rollout. Each turn ends with {ending}."
    )


def verdict(trial: Trial) -> str | None:
    """Where there is nothing to recommend."""
    if trial.totals:
        return None
    if not trial.is_traced:
        return "Its steps could not be traced, so gpuwhy has no fix to try. If it runs a profiler, turn that off."
    if any((each.fault or "").startswith(IN_STAGE.format("timing")) for each in trial.tried):
        return "The best fixes failed when they were timed again, so gpuwhy recommends none."
    if not trial.tried and any(each.reason == NO_TIME for each in trial.left):
        return "The budget left no time to try a fix. Raise --budget."
    if not trial.tried and any(each.reason == NO_VARIANT for each in trial.left):
        return "The study tries no fix. Give a variant `apply`, or use gpuwhy try."
    if not trial.tried and trial.left:
        return "gpuwhy can make none of the fixes that it found by itself."
    if trial.left or any(each.fault for each in trial.tried) or (trial.tried and trial.gpu_busy_share is None):
        return "No fix that gpuwhy can make by itself made it faster."
    if trial.gpu_busy_share is None:
        return (
            "gpuwhy found nothing to change. With no GPU it does not look inside the model, so that may still be slow."
        )
    return "It is well tuned already: no fix that gpuwhy knows makes it faster. Change nothing."


def tables(trial: Trial) -> Iterator[tuple[str, list[list[str]]]]:
    """Each with the words that say what its fixes were added to."""
    for before in dict.fromkeys(" + ".join(each.on_top_of) for each in trial.tried):
        rows = [_row(each) for each in trial.tried if " + ".join(each.on_top_of) == before]
        yield before or "the program as it is", rows


def _row(tried: Tried) -> list[str]:
    moved = [
        f"{what} {_small(tried.differences[what])}" for what in ("outputs", "gradients") if what in tried.differences
    ]
    gain = tried.gain
    return [
        tried.words,
        "–" if tried.predicted_saving is None else _whole(tried.predicted_saving),
        "–" if gain is None else _whole(gain.saving) + " *"[gain.processes == 1],
        ", ".join(moved) or ("–" if tried.fault else "none"),
        duration(tried.compile_ns) if tried.compile_ns else "–",
        size(tried.peak_bytes) if tried.peak_bytes else "–",
        "rejected" if tried.fault else "kept" if tried.is_kept else "not kept",
    ]


def _whole(share: float) -> str:
    return f"{round(share * 100)}%".replace("-", "−")


def _small(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else percent(share) if 0 < share < 0.1 else _whole(share)


def notes(trial: Trial) -> list[str]:
    screened = any(each.gain and each.gain.processes == 1 for each in trial.tried)
    gainless = any(each.is_kept and each.gain and round(each.gain.saving, 2) <= 0 for each in trial.tried)
    return [HOW_TO_READ + f" {ONE_PROCESS}" * screened + f" {KEPT_WITH_OTHERS}" * gainless] * bool(trial.tried)


def rejections(trial: Trial) -> list[str]:
    by_fault: dict[str, dict[str, None]] = {}
    for each in trial.tried:
        if each.fault:
            by_fault.setdefault(each.fault.rstrip("."), {})[each.words] = None
    return [f"Rejected {', and '.join(words)}: {fault}." for fault, words in by_fault.items()]


def are_named(trial: Trial) -> bool:
    """Whether each total goes by its fixes, as where a study recommends several variants of its own."""
    return len(trial.totals) > 1 and [each.lowers_precision for each in trial.totals] != [True, False]


def title(total: Total, trial: Trial) -> str:
    if are_named(trial):
        return f"With {total.words}"
    if len(trial.totals) == 1 and not total.lowers_precision:
        return "With all the fixes, none of which lowers the precision"
    return "With all the fixes" if total.lowers_precision else "With only those that keep the precision"


def totals(trial: Trial) -> list[tuple[str, str]]:
    found = [(title(total, trial), _total(total, trial)) for total in trial.totals]
    if found and all(total.lowers_precision for total in trial.totals):
        untried = "there was no time to try; raise --budget." if trial.has_budget else "the study has no such variant."
        said = "no gain was found." if trial.tried_same_precision else untried
        found.append(("With only those that keep the precision", said))
    return found


def _total(total: Total, trial: Trial) -> str:
    compiling = f"Compiling takes {duration(total.compile_ns)} at first. " * bool(total.compile_ns)
    memory = "A rank's peak memory" if trial.ranks > 1 else "Peak memory"
    known, fullest = fixes.load(), trial.totals[0].fixes
    lacks = [known[n].words for n in fullest if n in known and n not in total.fixes and not known[n].lowers_precision]
    without = f"This total also leaves out {' + '.join(lacks)}. " * bool(lacks)
    peaks = f"{memory} is {size(total.peak_bytes)}, and was {size(trial.peak_bytes)}."
    return f"{_gain(total.gain, '--budget' if trial.has_budget else 'timing.processes')} {without}{compiling}{peaks}"


def _gain(gain: Gain, limit: str) -> str:
    def said(digits: int) -> str:
        times = _figures(gain.old_ns / gain.new_ns, digits)
        return f"{duration(gain.old_ns)} → {duration(gain.new_ns)} a step, {times} times as fast"

    if gain.ci_low is None or gain.ci_high is None:
        return f"{said(3)}, in one process of each."
    least, most = 1 / (1 - gain.ci_low), 1 / (1 - gain.ci_high)
    is_telling = least > 1 and (most <= TOO_WIDE * least or not gain.in_each)
    ratios = [least, most] if is_telling else [1 / (1 - saving) for saving in gain.in_each]
    digits = 2 if ratios and max(ratios) > WIDE * min(ratios) else 3
    shown = [_figures(ratio, digits) for ratio in ratios]
    fresh = counted(gain.processes, "fresh process", "fresh processes")
    if is_telling:
        return f"{said(digits)} (between {' and '.join(shown)}, over {fresh})."
    proved = f"prove only that it is {_figures(least, 2)} times or more" if least > 1 else "can't rule out chance"
    return f"{said(digits)} (in {fresh}: {', '.join(shown)} times). So few {proved}; raise {limit}."


def _figures(ratio: float, digits: int) -> str:
    """So many significant ones, with no exponent."""
    return f"{Decimal(f'{ratio:.{digits - 1}e}'):,f}"


def changes(total: Total) -> str:
    """The diff, with a line's number in the place of each hunk's header."""
    lines, file = [], ""
    for line in total.changes.splitlines():
        if line.startswith("--- ") and not line.startswith("---  "):
            file = line[4:]
        elif line.startswith("@@ "):
            name = file.strip('"')
            lines.append(f"{name}, from line {line.split()[1][1:].partition(',')[0]}:")
        elif line != f"+++ {file}" and not line.startswith("\\"):
            lines.append(f"{line[:1]} {line[1:].expandtabs(4)}".rstrip())
    return "\n".join(map(printable, lines))


def edits(total: Total) -> str:
    """What to do with the lines of `changes`."""
    marks = {line[:2].rstrip() for line in changes(total).splitlines()}
    verbs = {"+": "add the lines marked +", "-": "remove the lines marked −"}
    return ", and ".join(words for mark, words in verbs.items() if mark in marks) or "make these changes"


def by_hand(total: Total) -> dict[str, list[str]]:
    """Each sentence once, with all the lines that it asks for, in the order in which they were run."""
    code: dict[str, list[str]] = {}
    for sentence, *lines in map(str.splitlines, total.by_hand):
        code.setdefault(sentence, []).extend(map(printable, lines))
    return code


def patch_command(total: Total, results: Path) -> str | None:
    """It runs as many folders up as the farthest of the changed files is."""
    up = max(re.findall(r'^--- "?((?:\.\./)+).*\n\+\+\+ ', total.changes, re.MULTILINE), default="").rstrip("/")
    return total.patch and f"patch -p0{f' -d {up}' * bool(up)} < {shlex.quote(str(results / total.patch))}"


def cautions(trial: Trial) -> list[str]:
    made = {name for total in trial.totals for name in total.fixes}
    own = [fix.caution for name, fix in fixes.load().items() if name in made and fix.caution]
    return own + [SHORT_RUN] * (trial.trains and bool(made))


def left_title(trial: Trial) -> str:
    return "Left for you to change" + " (each saving is of the step with those fixes made)" * bool(trial.totals)


def left(each: Left) -> str:
    where = f", {'at' if each.is_line else 'in the code around'} {each.site}" * bool(each.site)
    why = f" gpuwhy did not make this fix: {each.reason}." * bool(each.reason)
    saving = "no prediction" if each.saving is None else f"a predicted {each.saving:.0%}"
    return f"{each.label}{where}: {saving}. {each.summary} {each.fix}{why}"


def claims(outcome: Outcome) -> Iterator[str]:
    for claim in outcome.claims:
        why_not = "" if claim.verdict == "supported" else f" {claim.reasons[0]}"
        yield f"{claim.id}: {claim.mechanism} This is {claim.verdict}.{why_not}"


def terminal(outcome: Outcome, trial: Trial, results: Path) -> str:
    """`results` is as the user would type it."""
    lines = [f"{outcome.study}: {outcome.evidence.statement}", wrapped(opening(trial), hanging=0)]
    if trial.tried:
        lines += ["", *_table(trial)]
    lines += [wrapped(sentence, hanging=0) for sentence in (*notes(trial), *rejections(trial))]
    lines += ["", wrapped(said, hanging=0)] if (said := verdict(trial)) else [""]
    lines += [wrapped(f"{what}: {gain}", hanging=2) for what, gain in totals(trial)]
    for total in trial.totals:
        lines += _how_to_get(total, trial, results)
    lines += [wrapped(sentence, hanging=0) for sentence in cautions(trial)]
    lines += ["", "Why the fixes work, each tested against another explanation:"] * bool(outcome.claims)
    lines += [wrapped(f"  {claim}") for claim in claims(outcome)]
    lines += ["", f"{left_title(trial)}:"] * bool(trial.left)
    return "\n".join([*lines, *(wrapped(f"  {left(each)}") for each in trial.left)])


def _how_to_get(total: Total, trial: Trial, results: Path) -> Iterator[str]:
    """The changes that have no exact place come last, since the patch does not make them."""
    is_first = total is trial.totals[0]
    purpose = f"For {total.words}" if are_named(trial) else "To keep the precision"
    if is_first:
        heading = f"{purpose}, make these changes:" if are_named(trial) else "Make these changes:"
        yield from ("", heading, *(f"  {line}".rstrip() for line in changes(total).splitlines()))
    if command := patch_command(total, results):
        yield f"Or run: {command}" if is_first else f"{purpose}, run: {command}"
        yield from [BY_HAND] * bool(total.by_hand) + [AS_PATCHED] * (is_first and total.ran_as_patched)
    for sentence, code in by_hand(total).items() if is_first or command else ():
        yield from (wrapped(f"  {sentence}"), *(f"      {line}" for line in code))


def _table(trial: Trial) -> Iterator[str]:
    parts, names = list(tables(trial)), [header.lstrip(">") for header in HEADERS]
    widths = [max(map(len, column)) for column in zip(names, *(row for _, rows in parts for row in rows), strict=True)]
    widths[0] = min(widths[0], FIX_WIDTH)

    def line(cells: list[str]) -> str:
        placed = zip(cells, widths, HEADERS, strict=True)
        return "  ".join(c.rjust(w) if h[0] == ">" else c.ljust(w) for c, w, h in placed).rstrip()

    yield f"  {line(names)}"
    for heading, rows in parts:
        yield f"Added to {heading}:"
        for first, *rest in rows:
            *above, last = textwrap.wrap(first, widths[0], break_on_hyphens=False) or [""]
            yield from (f"  {each}" for each in (*above, line([last, *rest])))
