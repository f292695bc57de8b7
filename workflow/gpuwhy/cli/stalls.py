"""`gpuwhy stalls`."""

import argparse

import msgspec

from gpuwhy import files, messages
from gpuwhy.analysis.samples import folder
from gpuwhy.analysis.samples.changes import changes
from gpuwhy.errors import DONE
from gpuwhy.evidence import user_files
from gpuwhy.report.samples import stalls_text

MOST_LISTED_FOR_PPROF = 50
_OF_THE_NEW_ALONE = ("schema_version", "kind", "reasons", "kernels")


def stalls(arguments: argparse.Namespace) -> int:
    most_listed = MOST_LISTED_FOR_PPROF if arguments.pprof else folder.MOST_LISTED
    read = folder.read(arguments.folder, arguments.span, arguments.kernel, most_listed)
    new, old = read.stalls(), None
    if arguments.against or arguments.against_span is not None:
        old = folder.read(arguments.against or arguments.folder, arguments.against_span, arguments.kernel, 0).stalls()
    if arguments.pprof:
        from gpuwhy.report.samples import pprof

        user_files.write_output(arguments.pprof, pprof.export(read.totals, read.code))
        messages.say(f"written: {arguments.pprof}")
    content = msgspec.to_builtins(new)
    if old:
        about = {name: value for name, value in vars(old).items() if name not in _OF_THE_NEW_ALONE}
        content["against"] = {"old": about, "changes": msgspec.to_builtins(changes(new, old))}
    print(files.to_json(content).rstrip() if arguments.json else stalls_text.terminal(str(arguments.folder), new, old))
    return DONE
