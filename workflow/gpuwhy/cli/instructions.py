"""`gpuwhy sass`: what the compiler made of a kernel, and what a change did to it."""

import argparse
from collections.abc import Sequence

from gpuwhy import files
from gpuwhy.cli.arguments import refuse_overwriting
from gpuwhy.errors import DONE, GpuwhyError
from gpuwhy.evidence import user_files
from gpuwhy.formats.names import function_name
from gpuwhy.formats.sass import any_listing
from gpuwhy.formats.sass.any_listing import Compiled
from gpuwhy.report.instructions.instructions_page import Examined, Page, terminal
from gpuwhy.units import counted, shortened

NAMES_SHOWN = 5


def sass(arguments: argparse.Namespace) -> int:
    refuse_overwriting([arguments.file, arguments.against], [arguments.html])
    new = any_listing.read(arguments.file, arguments.kernel, arguments.arch)
    title, notes = arguments.file.name, []
    if new.other_archs:
        notes.append(f"This is the code for {new.arch}. With --arch, see {', '.join(new.other_archs)}.")
    if arguments.against or arguments.against_kernel:
        old_file = arguments.against or arguments.file
        old = any_listing.read(old_file, arguments.against_kernel or arguments.kernel, arguments.arch, new.arch)
        pairs = _pairs(old.kernels, new.kernels)
        if not pairs:
            raise GpuwhyError(
                f"{arguments.file}: can't tell which kernels to compare; name one of {_names(new.kernels)} with "
                f"--kernel, and one of {_names(old.kernels)} with --against-kernel"
            )
        for side, (when, kernels) in enumerate((("before", old.kernels), ("after", new.kernels))):
            paired = {id(pair[side]) for pair in pairs}
            if alone := [kernel for kernel in kernels if id(kernel) not in paired]:
                notes.append(f"Only {when}, and so not compared: {_names(alone)}.")
        title += f", against {old_file if old_file.name == title else old_file.name}" if arguments.against else ""
        examined = [Examined(after, before) for before, after in pairs]
    else:
        examined = [Examined(kernel) for kernel in new.kernels]

    page = Page(title, examined, notes, arguments.listing, arguments.ptx)
    if arguments.html:
        from gpuwhy.report.render import html

        user_files.write_output(arguments.html, html.render(f"{title}: gpuwhy sass", list(page.blocks())))
    print(files.to_json(page.to_json()).rstrip() if arguments.json else terminal(list(page.blocks())))
    return DONE


def _pairs(old: Sequence[Compiled], new: Sequence[Compiled]) -> list[tuple[Compiled, Compiled]]:
    """The only kernel of each side, or else those with one mangled name, or with one name that no other has."""
    if len(old) == len(new) == 1:
        return [(old[0], new[0])]
    pairs = []
    for after in new:
        same = [before for before in old if before.mangled and before.mangled == after.mangled]
        if not same and sum(function_name(other.name) == function_name(after.name) for other in new) == 1:
            same = [before for before in old if function_name(before.name) == function_name(after.name)]
        if len(same) == 1:
            pairs.append((same[0], after))
    return pairs


def _names(kernels: Sequence[Compiled]) -> str:
    names = ", ".join(shortened(kernel.title) for kernel in kernels[:NAMES_SHOWN])
    return names + (f" and {counted(len(kernels) - NAMES_SHOWN, 'other')}" if len(kernels) > NAMES_SHOWN else "")
