"""An nsys session: it traces a running program between two moments that gpuwhy chooses."""

import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from gpuwhy.errors import GpuwhyError
from gpuwhy.toolchain import process

_STOP_S = 3600  # stopping writes the report


class Session:
    def __init__(
        self, nsys: Path, options: Sequence[str], env: Mapping[str, str], note: Callable[[Sequence[str], str], None]
    ) -> None:
        """`options` are those of `nsys profile`. Each goes to `start` if this nsys lists it there, else to `launch`."""
        self._nsys, self._env, self._note = str(nsys), env, note
        self._name = f"gpuwhy-{secrets.token_hex(6)}"
        listed = process.run([self._nsys, "start", "--help"], env=env, timeout_s=60).text
        of_start = {n for pair in re.findall(r"^\s*(?:(-\w), )?(--[\w-]+)=\S*\s*$", listed, re.MULTILINE) for n in pair}
        self._at_start = [option for option in options if option.partition("=")[0] in of_start]
        at_launch = [option for option in options if option not in self._at_start]
        self.launcher = [self._nsys, "launch", f"--session-new={self._name}", "--wait=primary", *at_launch]

    def start(self) -> None:
        self._tell("start", *self._at_start)

    def stop(self) -> None:
        """Writes the report. The program runs on."""
        self._tell("stop")

    def shut_down(self) -> None:
        """A session that has ended with its program refuses this, which does no harm."""
        argv = [self._nsys, "shutdown", f"--session={self._name}", "--kill=sigkill"]
        process.run(argv, env=self._env, timeout_s=10)

    def _tell(self, action: str, *options: str) -> None:
        argv = [self._nsys, action, f"--session={self._name}", *options]
        finished = process.run(argv, env=self._env, timeout_s=_STOP_S)
        self._note(argv, finished.text if finished.fault else "")
        if finished.fault:
            raise GpuwhyError(f"`nsys {action}` {finished.fault}")
