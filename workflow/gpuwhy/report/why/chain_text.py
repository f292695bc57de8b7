"""A claim's chain, for the terminal."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby

from gpuwhy.claims.outcome import printed
from gpuwhy.evidence.attempt import LOG
from gpuwhy.report import wording
from gpuwhy.report.render.terminal import wrapped
from gpuwhy.report.why.chain import Chain, File, Step
from gpuwhy.units import counted

_KINDS = {"rival": "Other explanation", "gate": "Check of the answer (gate)"}
HASH_DIGITS = 12
FILES_SHOWN = 4  # of one job
COMMANDS_SHOWN = 2
SOURCES_SHOWN = 20


def terminal(chain: Chain, study: Sequence[File], faults: Mapping[str, str], withheld: Collection[str]) -> str:
    """`faults` says what is wrong with each damaged file, by its path."""
    numbers = {step.folder: f"[{number}]" for number, step in enumerate(chain.steps, 1)}

    def line(file: File, indent: int, note: str = "") -> str:
        if file.path and file.path in faults:
            note = f"FAILS: it {faults[file.path]}"
        elif file.path in withheld:
            note = "; ".join(filter(None, [note, "withheld"]))
        return wrapped(f"{file.sha256[:HASH_DIGITS]}  {file.name}{f' ({note})' * bool(note)}", indent)

    lines = ["Measurements, and the jobs that they are read from"]
    for each in chain.measurements:
        outcome = f" ({printed(each.outcome)})" if each.outcome else ""
        cited = " ".join(numbers[folder] for folder in each.steps)
        lines.append(
            wrapped(f"{_KINDS.get(each.kind, each.kind.capitalize())}, {each.what}: {each.result}{outcome} {cited}", 2)
        )
    if any(each.kind == "rival" for each in chain.measurements):
        lines.append(wrapped(f"A ratio from `gpuwhy run` may allow a larger change. {wording.NARROWER}", 2, 0))

    lines += ["", f"Jobs, with the first {HASH_DIGITS} digits of each file's SHA-256"]
    several = len({step.machine for step in chain.steps if step.machine}) > 1
    for step in chain.steps:
        lines += [wrapped(f"{numbers[step.folder]} {_about(step, numbers, several)}", 2), wrapped(f"{step.folder}/", 6)]
        shown, more = _files(step, faults)
        lines += [line(file, 6) for file in shown]
        if more:
            lines.append(line(step.record, 6, f"with the hashes of {more}"))
        first = next(each for each in chain.steps if (each.stage, each.commands) == (step.stage, step.commands))
        if first is step:
            lines += [wrapped(command, 6) for command in _commands(step)]
        elif step.machine and step.commands:
            lines.append(f"      ran what {numbers[first.folder]} ran")
    if chain.other_steps:
        stages = groupby(step.stage for step in chain.other_steps)
        named = ", ".join(f"{len(list(group))} {stage}" for stage, group in stages)
        lines.append(
            wrapped(f"These variants' other jobs give this claim no figure, and were checked too: {named}.", 2)
        )

    if chain.binaries:
        lines += ["", "Binaries"]
    for file in chain.binaries:
        made = " ".join(numbers[step.folder] for step in chain.steps if file in step.binaries)
        lines.append(line(file, 2, f"built by {made}" if file.path else f"installed; run by {made}"))
    lines += ["", "Sources"]
    sources = [file for i, file in enumerate([*study, *chain.sources]) if i < SOURCES_SHOWN or file.path in faults]
    lines += [line(file, 2, f"kept as {file.path}" if file.path else "too large to keep") for file in sources]
    if more_sources := len(study) + len(chain.sources) - len(sources):
        lines.append(f"  and {more_sources:,} more")
    return "\n".join([*lines, "", "With --json, every file, command and hash is given whole."])


def _about(step: Step, numbers: Mapping[str, str], name_machine: bool) -> str:
    tools = ", ".join(f"{name} {version}" for name, version in step.tools.items() if name != "gpuwhy")
    needs = " ".join(number for folder, number in numbers.items() if folder in step.needs)
    if step.machine is None:
        return f"{step.label}: derived from {needs}"
    how = f", on {step.machine}" * name_machine + f", with {tools}" * bool(tools) + f"; needs {needs}" * bool(needs)
    return f"{step.label}: {wording.when(step.finished)}{how}"


def _files(step: Step, faults: Mapping[str, str]) -> tuple[list[File], str]:
    """The files to name, which include each damaged one, and a phrase for the others."""
    made = [file for file in step.files if file.name != LOG] if step.machine else [step.first_file]
    left_out = made if len(made) > FILES_SHOWN else []
    named = [step.first_file] if left_out else made or [step.record]
    shown = [file for file in (*step.files, step.record) if file in named or file.path in faults]
    if not (left_out := [file for file in left_out if file not in shown]):
        return shown, ""
    more = f"{counted(len(left_out), 'file')}, {left_out[0].name} to {left_out[-1].name}"
    return [file for file in shown if file != step.record], more


def _commands(step: Step) -> Iterator[str]:
    commands = step.commands if step.machine else []
    yield from (f"$ {wording.command(words)}" for words in commands[:COMMANDS_SHOWN])
    if len(commands) > COMMANDS_SHOWN:
        yield f"and {counted(len(commands) - COMMANDS_SHOWN, 'more command')}"
