"""`gpuwhy verify` and `gpuwhy archive`."""

import argparse
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import TextIO

from gpuwhy import files, units
from gpuwhy.audit.archive import archive, check_paths
from gpuwhy.audit.checked import published_checksum
from gpuwhy.audit.checksums import Verified
from gpuwhy.audit.verify import verify
from gpuwhy.errors import DONE, FAILED
from gpuwhy.evidence import user_files
from gpuwhy.files import Json

SCHEMA_VERSION = 1
MOST_FILES_SHOWN = 12


def verify_command(arguments: argparse.Namespace) -> int:
    expect = published_checksum(arguments.expect, "--expect")
    verified = verify(arguments.path, expect=expect, strict=arguments.strict)
    if arguments.json:
        content = {
            name: value for name, value in asdict(replace(verified, manifest=None)).items() if name != "manifest"
        }
        print(files.to_json({"schema_version": SCHEMA_VERSION, "passed": not verified.problems, **content}), end="")
    elif verified.problems or verified.manifest is None:
        _say(_failure(arguments.path, verified), sys.stderr)
    else:
        _say(_success(arguments.path, verified, verified.manifest, bool(expect)), sys.stdout)
    return FAILED if verified.problems else DONE


def archive_command(arguments: argparse.Namespace) -> int:
    check_paths(arguments.folder, arguments.output)
    verified = verify(arguments.folder)
    if not verified.problems:
        with user_files.output(arguments.output) as partial:
            verified = archive(arguments.folder, partial, with_private=arguments.with_private)
    if verified.problems:
        _say([*_failure(arguments.folder, verified), "No archive was written."], sys.stderr)
        return FAILED
    _say(verified.notes, sys.stderr)
    print(f"Written: {arguments.output} ({units.size(arguments.output.stat().st_size)}){_withheld(verified)}")
    print(f"The manifest's SHA-256 is {verified.manifest_sha256}")
    return DONE


def _say(lines: Iterable[str], stream: TextIO) -> None:
    """A stranger's text must not steer the terminal, or start a line of its own."""
    for line in lines:
        print("".join(each if each.isprintable() else ascii(each)[1:-1] for each in line), file=stream)


def _withheld(verified: Verified) -> str:
    return f"; {units.counted(verified.withheld, 'file is', 'files are')} withheld" if verified.withheld else ""


def _success(path: Path, verified: Verified, manifest: Json, expected: bool) -> Iterator[str]:
    but = ", with differences in no verdict or measured result" * bool(verified.differences)
    yield f"{path}: verified{but}. {units.counted(verified.checked, 'file')} match the manifest{_withheld(verified)}."
    yield manifest["evidence"].get("statement", "")
    agree = "Every verdict, ratio and measured saving agrees." if verified.differences else "All agree."
    yield f"{units.counted(verified.derived, 'file')} were derived again from the raw evidence. {agree}"
    if not verified.same_analysis:
        yield "The manifest says that another version of the analysis derived them, so findings and wording may differ."
    yield from _differences(verified)
    if ended := Counter(other["status"] for job in manifest["jobs"] for other in job.get("other_attempts", ())):
        counts = ", ".join(f"{count:,} {status}" for status, count in sorted(ended.items()))
        yield f"Other attempts at the measurements, on which nothing rests: {counts}."
    yield "Not derived again:"
    yield from (f"  {note}" for note in verified.notes)
    yield f"The manifest's SHA-256 is {verified.manifest_sha256}"
    if verified.archived_from:
        yield f"Before it was archived, it was {verified.archived_from}"
    if expected:
        yield "That is the expected manifest."


def _differences(verified: Verified) -> Iterator[str]:
    counts = Counter(difference.path for difference in verified.differences)
    if counts:
        total = units.counted(len(verified.differences), "difference")
        yield f"{total} in {units.counted(len(counts), 'file')} (--json lists them all, and --strict fails on them):"
    for path in list(counts)[:MOST_FILES_SHOWN]:
        own = [difference for difference in verified.differences if difference.path == path]
        # A value that has changed matters more than one that a later version added.
        first = min(own, key=lambda difference: difference.is_addition)
        yield f"  {path}: {first.words}{f' (and {len(own) - 1:,} more)' * (len(own) > 1)}"
    if len(counts) > MOST_FILES_SHOWN:
        yield f"  and {units.counted(len(counts) - MOST_FILES_SHOWN, 'more file')}"


def _failure(path: Path, verified: Verified) -> Iterator[str]:
    yield f"{path}: verification failed."
    for problem in verified.problems:
        yield f"  {problem.path} {problem.fault}"
        if verified.manifest:
            yield f"    claims that rest on it: {', '.join(problem.claims) or 'none'}"
    if verified.manifest_sha256:
        yield f"The manifest's SHA-256 is {verified.manifest_sha256}"
