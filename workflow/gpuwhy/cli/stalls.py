"""`gpuwhy stalls`."""

import argparse
from dataclasses import asdict

from gpuwhy import files, messages
from gpuwhy.analysis.samples import folder
from gpuwhy.analysis.samples.changes import changes
from gpuwhy.errors import DONE
from gpuwhy.evidence import user_files
from gpuwhy.report.samples import pprof, stalls_text

MOST_LISTED_FOR_PPROF = 50


def stalls(arguments: argparse.Namespace) -> int:
    most_listed = MOST_LISTED_FOR_PPROF if arguments.pprof else folder.MOST_LISTED
    read = folder.read(arguments.folder, arguments.span, arguments.kernel, most_listed)
    content = read.to_json()
    if arguments.against or arguments.against_span is not None:
        old = folder.read(arguments.against or arguments.folder, arguments.against_span, arguments.kernel, 0).stalls()
        about = {name: value for name, value in asdict(old).items() if name not in ("reasons", "kernels")}
        content["against"] = {"old": about, "changes": [asdict(row) for row in changes(read.stalls(), old)]}
    if arguments.pprof:
        user_files.write_output(arguments.pprof, pprof.export(read.totals, read.code))
        messages.say(f"written: {arguments.pprof}")
    print(files.to_json(content).rstrip() if arguments.json else stalls_text.terminal(str(arguments.folder), content))
    return DONE
