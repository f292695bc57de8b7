"""`gpuwhy init`: write a study file that runs as it stands."""

import argparse
import importlib.util
import os
import shlex
import shutil
from pathlib import Path

from gpuwhy import messages
from gpuwhy.cli.arguments import command_of
from gpuwhy.errors import DONE, GpuwhyError
from gpuwhy.study import sources, starter
from gpuwhy.toolchain import gpu, process

_PLAIN = "python"
_GPU_ONLY = ("cupy", "triton", "cpp")
_LIBRARIES = {"cupy": "cupy", "pytorch": "torch", "triton": "triton"}


def init(arguments: argparse.Namespace) -> int:
    command = command_of(arguments.program)
    file: Path = arguments.output
    if command and arguments.template:
        raise GpuwhyError("a template brings its own workload; give --template or a command, not both")
    if not file.parent.is_dir():
        raise GpuwhyError(f"{file.parent}: no such folder; make it first")
    template = None if command else arguments.template or _PLAIN
    device = _device(arguments.device, template)
    others: dict[str, bytes] = {}
    if template:
        name, (settings, others) = template, starter.of_template(template)
        settings += _interpreter(template)
    else:
        _check_command(command, file.parent)
        name, settings = starter.name_for(command, file.parent), starter.of_command(command, file.parent)
    text = starter.text(arguments.name or name, device, settings, file)
    starter.check(text)
    written = {file: text.encode(), **{file.parent / name: content for name, content in others.items()}}
    _create(written)
    print(f"Wrote {' and '.join(map(str, written))}, a {device} study. Next: gpuwhy run {shlex.quote(str(file))}")
    return DONE


def _device(asked: str | None, template: str | None) -> str:
    if template not in _GPU_ONLY:
        return asked or ("cuda" if template != _PLAIN and gpu.find() else "cpu")
    if asked == "cpu":
        raise GpuwhyError(f"the {template} template runs only on a GPU; leave out --device, or --template")
    if not gpu.find():
        messages.say(f"there is no GPU here, and the {template} template needs one to run")
    return "cuda"


def _interpreter(template: str) -> str:
    """gpuwhy may be installed apart from the user's libraries."""
    if (library := _LIBRARIES.get(template)) is None or importlib.util.find_spec(library):
        return ""
    ask = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec('{library}'))"
    if shutil.which("python3") and not process.run(["python3", "-c", ask], timeout_s=60).fault:
        return f"interpreter: python3  # the one that has {library}\n"
    messages.say(f"{library} is not installed here; install it, or name an environment that has it under `venv`")
    return f"# venv: .venv  # an environment that has {library}\n"


def _check_command(command: list[str], folder: Path) -> None:
    starter.check_program(command[0], Path())
    here = (word for word in sources.candidates(tuple(command)) if word and not Path(word).is_absolute())
    if not folder.samefile(".") and (path := next(filter(os.path.lexists, here), None)):
        raise GpuwhyError(
            f'the command runs in the study file\'s folder, where "{path}" means another path; run init there'
        )


def _create(contents: dict[Path, bytes]) -> None:
    """All of the files, or none."""
    made: list[Path] = []
    try:
        for path, content in contents.items():
            with path.open("xb") as stream:
                made.append(path)
                stream.write(content)
    except OSError as error:
        for path in made:
            path.unlink()
        if isinstance(error, FileExistsError):
            raise GpuwhyError(
                f"{error.filename} already exists, and init never overwrites; move it, or give another place with -o"
            ) from None
        raise
