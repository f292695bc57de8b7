"""One try at one job. Each has a folder of its own, so a failure never damages an earlier result."""

import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from gpuwhy import __version__, files
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence import keys, record
from gpuwhy.evidence.record import Finished, Reads
from gpuwhy.evidence.scrub import Scrubber
from gpuwhy.toolchain import node

LOG = "log.txt"
LOG_TAIL = 8_000  # characters kept of each process's output
LARGEST_KEPT_SOURCE = 16 << 20  # bytes; a larger source, such as a data set, is hashed but not copied


class Attempt:
    """Use it in a `with` statement. Leaving the block writes the record."""

    def __init__(self, results: Path, job_folder: Path, about: Mapping[str, Any], scrubber: Scrubber) -> None:
        self.results, self.scrubber = results, scrubber
        self.reads = Reads(results)
        self.tools = {"gpuwhy": __version__}
        self.about = dict(about)
        self._commands: list[list[str]] = []
        self._sources: dict[str, str] = {}
        self._private: set[str] = set()
        self._published: list[str] = []
        self._started = _now()
        self.folder = job_folder / f"attempt-{record.last_number(job_folder) + 1}"
        self.folder.mkdir(parents=True)

    def __enter__(self) -> Self:
        return self

    def finished(self) -> Finished:
        """Call it after the block."""
        return Finished.read(self.results, self.folder.relative_to(self.results).as_posix())

    def private(self, name: str) -> Path:
        """The path for a file that can't be cleaned. It is hashed, and archives withhold it."""
        self._private.add(name)
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return self.folder / name

    def publish(self, name: str, text: str) -> None:
        """Write one of the results folder's top-level files."""
        files.write_text(self.results / name, text)
        self._published.append(name)

    def write_json(self, name: str, value: Mapping[str, object]) -> None:
        files.write_json(self.folder / name, {"schema_version": record.SCHEMA_VERSION, **value})

    def ran(self, argv: Sequence[str], output: str = "") -> None:
        """Note a command, and log the end of what it printed."""
        command = self.scrubber.command(argv)
        if command not in self._commands:
            self._commands.append(command)
        # Clean before cutting: the cut could split a secret, and its second half would then match nothing.
        kept = self.scrubber.text(output[-4 * LOG_TAIL :])[-LOG_TAIL:]
        with (self.folder / LOG).open("a", encoding="utf-8", errors="backslashreplace") as log:
            log.write(f"$ {' '.join(command)}\n{kept}\n")

    def keep_sources(self, root: str, place: Callable[[str], Path], sources: Iterable[tuple[str, str]]) -> None:
        """Copy sources, given as names and checksums, into the results, where the manifest can vouch for them."""
        for name, sha256 in sources:
            self._sources[self.scrubber.text(name) if Path(name).is_absolute() else name] = sha256
            if place(name).stat().st_size <= LARGEST_KEPT_SOURCE:
                relative = source_path(root, name, sha256)
                with files.replacing(self.results / relative) as partial:
                    shutil.copyfile(place(name), partial)
                self.reads.checked(relative, sha256, self.about["stage"])

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        own = sorted(path.relative_to(self.folder).as_posix() for path in self.folder.rglob("*") if path.is_file())
        outputs = {name: {"sha256": files.sha256(self.folder / name), "private": name in self._private} for name in own}
        for name in self._published:
            outputs[name] = {"sha256": files.sha256(self.results / name), "private": False, "published": True}
        interrupted = isinstance(error, KeyboardInterrupt)
        content = {
            **self.about,
            "status": "interrupted" if interrupted else "failed" if error else "done",
            **({"error": self.scrubber.text(str(error) or type(error).__name__)} if error and not interrupted else {}),
            "started": self._started,
            "finished": _now(),
            "node": asdict(node.here()),
            "commands": self._commands,
            "tools": self.tools,
            "sources": self._sources,
            "inputs": dict(sorted(self.reads.sha256.items())),
            "outputs": outputs,
        }
        self.write_json(record.RECORD, content)
        if isinstance(error, GpuwhyError):  # it may quote the program, and goes on to a CI log or an MCP client
            error.args = (self.scrubber.secrets.text(str(error)),)


def source_path(root: str, name: str, sha256: str) -> str:
    return f"{root}/sources/{sha256[: keys.KEY_DIGITS]}/{Path(name).name}"


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
