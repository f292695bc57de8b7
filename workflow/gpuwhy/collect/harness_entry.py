"""Get the harness into an unchanged program. One that ran without it would have nothing to hold back its files."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from gpuwhy import bundled
from gpuwhy.errors import GpuwhyError
from gpuwhy.toolchain import keeper

SITE = bundled.PACKAGE / "harness/steps/site"
_NEW_PATH = re.compile(r"^(?!.*\$\{?PYTHONPATH)[^#]*\bPYTHONPATH=")
_ADD_TO_IT = "Add to it instead, as in PYTHONPATH=src:$PYTHONPATH"


def command(argv: Sequence[str], place: Path) -> list[str]:
    """What can be told before it starts: whether it, or a shell script that it names, sets PYTHONPATH anew."""
    words = [re.sub(r"^PYTHONPATH=(?=\S*$)", lambda found: f"{found[0]}{SITE}{os.pathsep}", word) for word in argv]
    texts = [("the command", word) for word in words if str(SITE) not in word]
    for word in (word for word in argv if _is_shell_script(place / word)):
        lines = (place / word).read_text(encoding="utf-8", errors="replace").splitlines()
        texts += [(f"{word}:{number}", line) for number, line in enumerate(lines, 1)]
    for where, text in texts:
        if _NEW_PATH.search(text):
            raise GpuwhyError(f"{where} replaces PYTHONPATH, which is how gpuwhy gets into your program. {_ADD_TO_IT}")
    return words


def _is_shell_script(path: Path) -> bool:
    if not (os.access(path, os.R_OK) and path.is_file()):  # an argument may be too long for a file's name
        return False
    with path.open("rb") as file:
        return path.suffix in (".sh", ".bash") or bool(re.match(rb"#!.*sh\b", file.read(100)))


class Guard:
    """Finds a Python that has no harness, however it was started, while that is still importing PyTorch."""

    def __init__(self) -> None:
        # Those that have both. What they start needs no harness: torch.compile's helpers, for one, have none.
        self._sound: set[int] = set()

    def check(self) -> None:
        """Of the program that this process has started through a keeper."""
        if any(Path(f"/proc/{pid}").exists() for pid in self._sound):
            return
        running = keeper.descendants(os.getpid())  # each comes after its parent
        keepers = {each.pid for each in running if each.parent == os.getpid()}
        orphans = set()
        for each in running:
            if each.parent in orphans or (self._sound and each.parent in keepers and each.pid != each.group):
                orphans.add(each.pid)
                continue
            with suppress(OSError):
                if _has_pytorch(process := Path(f"/proc/{each.pid}")):
                    if str(SITE.resolve()) in map(os.path.realpath, (process / "fd").iterdir()):
                        self._sound.add(each.pid)
                    elif _has_pytorch(process):  # or else it has just ended
                        raise GpuwhyError(_without_harness(process))
                    return


def _has_pytorch(process: Path) -> bool:
    return b"/libtorch_python.so" in (process / "maps").read_bytes()


def _without_harness(process: Path) -> str:
    """The other arguments may hold a secret."""
    python, *words = os.fsdecode((process / "cmdline").read_bytes()).split("\0")
    script = next((f" {word}" for word in words if word == "-c" or word.endswith(".py")), "")
    stopped = f"{Path(python).name}{script} was stopped, since gpuwhy could not get into it to hold back its files."
    for flag in takewhile(lambda word: word.startswith("-"), words):
        if re.match(r"-\w*[IES]", flag):
            return f"{stopped} Start it without {flag}, which shuts gpuwhy out"
    starter = "Whatever starts it, such as a Makefile or a subprocess with its own `env`,"
    return f"{stopped} {starter} replaces or clears PYTHONPATH. {_ADD_TO_IT}"
