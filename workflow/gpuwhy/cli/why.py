"""`gpuwhy why`: the chain from a claim to its measurements, raw files, commands, binaries and sources."""

import argparse
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict

from gpuwhy import files
from gpuwhy.audit.checksums import Problem
from gpuwhy.audit.claim_chain import Unreadable, followed
from gpuwhy.claims.outcome import AnyClaim, Outcome
from gpuwhy.errors import DONE, FAILED
from gpuwhy.files import Json
from gpuwhy.report import wording
from gpuwhy.report.render.terminal import wrapped
from gpuwhy.report.why import chain_text
from gpuwhy.units import counted

SCHEMA_VERSION = 1
PROBLEMS_SHOWN = 10


def why(arguments: argparse.Namespace) -> int:
    try:
        with followed(arguments.path, arguments.claim) as found:
            outcome, claim, faults = found.outcome, found.claim, found.faults
            withheld, elsewhere = found.withheld, found.elsewhere
            head = list(_head(outcome, claim, faults, next((file.name for file in found.study_files), "STUDY")))
            body = chain_text.terminal(found.chain, found.study_files, faults, withheld)
    except Unreadable as error:
        return _unreadable(arguments, error.problems)

    if arguments.json:
        content = {
            **_verdict(arguments.claim, faults),
            "study": outcome.study,
            "manifest_sha256": found.verified.manifest_sha256,
            "evidence": asdict(outcome.evidence),
            "reasons": claim.reasons,
            "declared": claim.declared,
            "declared_after": claim.declared_after,
            **asdict(found.chain),
            "study_files": [asdict(file) for file in found.study_files],
            "withheld": withheld,
            "problems_elsewhere": [{"path": problem.path, "fault": problem.fault} for problem in elsewhere],
        }
        print(files.to_json(content), end="")
    else:
        if not faults:
            held = f", and {len(withheld):,} more are withheld" if withheld else ""
            matched = counted(len(found.beneath) - len(withheld), "file")
            head.append(f"  The chain is sound: its {matched} match the manifest{held}.")
        if elsewhere:
            head.append(f"  Outside this chain, `gpuwhy verify` finds {counted(len(elsewhere), 'problem')}.")
        print("\n".join([*head, f"  The manifest's SHA-256 is {found.verified.manifest_sha256}", "", body]))
        if faults:
            print(f"{arguments.path}: this claim's chain fails verification; restore its files.", file=sys.stderr)
    return FAILED if faults else DONE


def _head(outcome: Outcome, claim: AnyClaim, faults: Mapping[str, str], study_file: str) -> Iterator[str]:
    verdict = f'NOT SOUND. Its stated verdict, "{claim.verdict}", can\'t be trusted.' if faults else claim.verdict
    yield wrapped(f'Claim "{claim.id}" of {outcome.study}: {verdict}')
    yield from _faults(faults)
    for sentence in (wording.statement(claim), *claim.reasons, outcome.evidence.statement):
        yield wrapped(sentence, 2)
    yield wrapped(wording.declared(claim, study_file), 2)


def _faults(faults: Mapping[str, str]) -> Iterator[str]:
    yield from (wrapped(f"FAILS: {path} {fault}", 2) for path, fault in list(faults.items())[:PROBLEMS_SHOWN])
    if len(faults) > PROBLEMS_SHOWN:
        yield f"  and {len(faults) - PROBLEMS_SHOWN:,} more, which `gpuwhy verify` lists"


def _verdict(claim: str, faults: Mapping[str, str]) -> Json:
    problems = [{"path": path, "fault": fault} for path, fault in faults.items()]
    return {"schema_version": SCHEMA_VERSION, "claim": claim, "sound": not faults, "problems": problems}


def _unreadable(arguments: argparse.Namespace, problems: Sequence[Problem]) -> int:
    faults = {problem.path: problem.fault for problem in problems}
    if arguments.json:
        print(files.to_json(_verdict(arguments.claim, faults) | {"sound": False}), end="")
    else:
        head = wrapped(f'{arguments.path}: the chain of "{arguments.claim}" can\'t be followed; restore these files.')
        print("\n".join([head, *_faults(faults)]), file=sys.stderr)
    return FAILED
