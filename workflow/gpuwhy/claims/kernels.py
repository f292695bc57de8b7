"""What a subject's evidence says of one kernel: its profile, its listing and its source."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from gpuwhy import files
from gpuwhy.analysis.instructions.identity import same_code
from gpuwhy.claims.facts import Facts, Missing
from gpuwhy.claims.stage_files import ListedKernel
from gpuwhy.collect.profile import EXTRACT
from gpuwhy.errors import suggest
from gpuwhy.evidence.record import Evidence
from gpuwhy.formats import sass
from gpuwhy.formats.names import is_called, kernel_name
from gpuwhy.formats.ncu import ncu_rep
from gpuwhy.formats.ncu.profile import Launch

OTHER_CODE = "under ncu it ran other instructions than those of the kept binary"


def launch_of(profile: Evidence) -> Launch:
    return _launch(profile.path(EXTRACT))


@lru_cache(maxsize=16)
def _launch(path: Path) -> Launch:
    return ncu_rep.launches(files.read_json(path)["kernels"])[0]


@lru_cache(maxsize=16)
def functions(path: Path) -> list[sass.Function]:
    return sass.functions(path.read_text(encoding="utf-8"))


def listed(facts: Facts) -> list[ListedKernel]:
    """The entries of the sass stage that are this subject's: its build's, and those that its JIT made."""
    entries = facts.sass.kernels if facts.sass else []
    return [each for each in entries if each.subjects is None or facts.subject.label in each.subjects]


def _listings(facts: Facts, mangled: str) -> list[Sequence[sass.Instruction]]:
    """There is one for each architecture that it was built for."""
    paths = {facts.of_stage("sass")[0].path(each.listing) for each in listed(facts) if each.mangled == mangled}
    return [each.instructions for path in sorted(paths) for each in functions(path) if each.mangled == mangled]


def runs_listed_code(facts: Facts, launch: Launch) -> bool:
    """True also where there is nothing to compare: a library's kernel has no listing."""
    listings = _listings(facts, launch.mangled or "")
    profiled = sass.profiled(launch.instructions)
    return not (listings and profiled) or any(same_code(profiled, listing) for listing in listings)


def heaviest(facts: Facts, names: Sequence[str]) -> str:
    traced = facts.repetitions.kernel if facts.repetitions else {}
    return max(names, key=lambda name: sum(sum(row.total_ns) for key, row in traced.items() if is_called(key, name)))


def profiled_name(facts: Facts, wanted: str | None) -> str | None:
    """Of the profiled kernels that are so called, the one that takes most time."""
    names = [about.name for about in facts.profiles if is_called(about.name, wanted)]
    return heaviest(facts, names) if names else None


def profile(facts: Facts, name: str | None) -> Launch:
    """With no name, the profiled kernel that takes most time. Only a profile of the timed code is given."""
    variant = facts.subject.variant
    found = {about.name: (about, item) for about, item in zip(facts.profiles, facts.of_stage("profile"), strict=False)}
    if (chosen := profiled_name(facts, name)) is None:
        which = f'of "{name}"; {suggest(name, found)}' if name and found else f'of "{name}"' if name else "at all"
        raise Missing(f"{variant} has no profile {which}")
    about, item = found[chosen]
    if limit := facts.why_no_counters(about):
        raise Missing(f"{variant} has no counters for {about.name}: {limit}")
    return launch_of(item)


def instructions(facts: Facts, name: str | None) -> Sequence[sass.Instruction]:
    """A kernel's listing; or, for one that the sass stage could not list, the profile's."""
    variant, entries = facts.subject.variant, listed(facts)
    names = {each.mangled: kernel_name(each.mangled) for each in entries}
    profiled = {about.name: about.mangled for about in facts.profiles}
    if name is None and not (profiled or names):
        why = f": {facts.sass.limit}" if facts.sass and facts.sass.limit else ""
        raise Missing(f"{variant} has no SASS{why}")
    name = name or heaviest(facts, [*profiled, *names.values()])
    name = profiled_name(facts, name) or name
    built = [each for each, short in names.items() if name == each or is_called(short, name)]
    matching = [profiled[name]] if name in profiled else built
    if len(matching) > 1:
        raise Missing(f'{variant} has several kernels called "{name}"; name one of {", ".join(matching[:4])}')
    listings = _listings(facts, matching[0]) if matching else []
    if len(listings) == 1:
        return listings[0]
    if name in profiled and (code := sass.profiled(profile(facts, name).instructions)):
        return next((listing for listing in listings if same_code(code, listing)), code)
    if listings:
        raise Missing(f'{variant} has several builds of "{name}", and no profile that tells which one ran')
    raise Missing(f'{variant} has no SASS of "{name}"; {suggest(name, dict.fromkeys(names.values()))}')


def sources(facts: Facts) -> dict[str, str]:
    """The text of the sources that were kept with the subject's build and gate, by name."""
    texts = {}
    for item in (*facts.of_stage("build"), *facts.of_stage("gate")):
        for path, sha256 in item.job.inputs.items():
            if path.startswith(f"{item.job.root}/sources/") and item.holds(path):
                texts[Path(path).name] = item.checked_source(path, sha256).read_text("utf-8", errors="replace")
    return texts
