"""`gpuwhy verify` and `gpuwhy archive`."""

import argparse
import sys
from dataclasses import asdict
from pathlib import Path

from gpuwhy import files, units
from gpuwhy.audit.archive import archive
from gpuwhy.audit.verify import Verified, verify
from gpuwhy.errors import DONE, FAILED

SCHEMA_VERSION = 1


def verify_command(arguments: argparse.Namespace) -> int:
    verified = verify(arguments.path)
    if arguments.json:
        content = {"schema_version": SCHEMA_VERSION, "passed": not verified.problems, **asdict(verified)}
        print(files.to_json({key: value for key, value in content.items() if key != "manifest"}), end="")
    elif verified.problems:
        _say_problems(arguments.path, verified)
    elif verified.manifest:
        withheld = f", and {verified.withheld:,} are withheld" if verified.withheld else ""
        print(f"{arguments.path}: verified. {units.counted(verified.checked, 'file')} match the manifest{withheld}.")
        print(verified.manifest["evidence"].get("statement", ""))
        print(f"The manifest's SHA-256 is {verified.manifest_sha256}")
    return FAILED if verified.problems else DONE


def archive_command(arguments: argparse.Namespace) -> int:
    verified = archive(arguments.folder, arguments.output, with_private=arguments.with_private)
    if verified.problems:
        _say_problems(arguments.folder, verified)
        print("No archive was written.", file=sys.stderr)
        return FAILED
    print(f"Written: {arguments.output} ({units.size(arguments.output.stat().st_size)})")
    return DONE


def _say_problems(path: Path, verified: Verified) -> None:
    print(f"{path}: verification failed.", file=sys.stderr)
    for problem in verified.problems:
        print(f"  {problem.path} {problem.fault}", file=sys.stderr)
        if verified.manifest:
            print(f"    claims that rest on it: {', '.join(problem.claims) or 'none'}", file=sys.stderr)
