"""Which of a running program's processes is which rank, by the variables that their launcher gave them."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gpuwhy.toolchain import keeper


class RankProcesses:
    """`variables` maps each name for a rank to the name for how many there are. The first that is set holds."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = variables
        self.ranks: dict[int, int] = {}  # by process id
        self.world_size = 0

    def look(self) -> None:
        """Each is read every time: until its `exec`, a process has its parent's variables."""
        for process in keeper.descendants(os.getpid()):
            with suppress(OSError):
                words = os.fsdecode(Path(f"/proc/{process.pid}/environ").read_bytes()).split("\0")
                pairs = (word.partition("=") for word in words)
                numbers = {name: int(value) for name, _, value in pairs if value.isdecimal() and len(value) < 10}
                if name := next((name for name in self._variables if name in numbers), None):
                    self.ranks[process.pid] = numbers[name]
                    self.world_size = max(self.world_size, numbers.get(self._variables[name], 0))
