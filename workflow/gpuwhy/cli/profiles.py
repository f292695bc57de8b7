"""`gpuwhy diagnose`, for a kernel profile that the user already has."""

import argparse

import msgspec

from gpuwhy import files
from gpuwhy.analysis.kernel import diagnosis, own_rules
from gpuwhy.analysis.kernel.of_file import launches_of
from gpuwhy.cli.arguments import say_written
from gpuwhy.errors import DONE, GpuwhyError
from gpuwhy.evidence import user_files
from gpuwhy.report.kernel import kernel_text

_FOR_TRACES = {
    "range": "",
    "step_time": "",
    "perfetto": "",
    "against": "; to compare two reports' instructions, run `gpuwhy sass NEW --against OLD`",
}


def diagnose(arguments: argparse.Namespace) -> int:
    path = arguments.file
    for option, hint in _FOR_TRACES.items():
        if getattr(arguments, option) is not None:
            raise GpuwhyError(
                f"{path}: --{option.replace('_', '-')} is for a trace, and this is a kernel profile{hint}"
            )
    rules, launches = own_rules.load(arguments.rule), list(launches_of(path, arguments.kernel).values())
    found = diagnosis.diagnose_all(launches, rules)
    if arguments.html:
        from gpuwhy.report.kernel import kernel_section
        from gpuwhy.report.render import html

        sources = {name: text for launch in launches for name, text in launch.sources.items()}
        blocks = list(kernel_section.page(path.name, found.kernels, sources))
        user_files.write_output(arguments.html, html.render(f"{path.name}: gpuwhy diagnosis", blocks))
    if arguments.json:
        print(files.to_json(msgspec.to_builtins(found)), end="")
    else:
        print(kernel_text.terminal(path.name, found.kernels))
    say_written({"the page": arguments.html}, arguments.json)
    return DONE
