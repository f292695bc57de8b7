"""`gpuwhy compare`."""

import argparse
import sys
from dataclasses import asdict

from gpuwhy import files
from gpuwhy.audit import compare as comparing
from gpuwhy.audit import compare_page
from gpuwhy.audit.checked import Unsound, checked
from gpuwhy.cli.arguments import share
from gpuwhy.errors import DONE, FAILED, GpuwhyError
from gpuwhy.report.render import markdown


def compare(arguments: argparse.Namespace) -> int:
    if arguments.json and arguments.markdown:
        raise GpuwhyError("give --json or --markdown, not both")
    threshold = None if arguments.threshold is None else share(arguments.threshold, "--threshold")
    try:
        with checked(arguments.old) as old, checked(arguments.new) as new:
            compared = comparing.compare(old, new, threshold)
    except Unsound as error:
        print(error, file=sys.stderr)
        return FAILED
    if arguments.json:
        content = {"schema_version": comparing.SCHEMA_VERSION, "passed": compared.passed, **asdict(compared)}
        print(files.to_json(content), end="")
    elif arguments.markdown:
        print(markdown.render(list(compare_page.compose(compared)), ""), end="")
    else:
        print(compare_page.terminal(compared))
    return DONE if compared.passed else FAILED
