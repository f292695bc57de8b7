"""Log the paths that a program and its children use, in any language. It is part of the keeper, and never times.

A seccomp filter stops the program at each system call that names a file, and ptrace reads the name. Each line of the
log is JSON: a use, an absolute path, and the file's `signature` just before that use.
"""

import ctypes
import json
import os
import signal
import stat
import struct
from contextlib import suppress
from typing import Any

# A look asks whether a file is there. An update opens it for reading and writing, and may change nothing. A touch
# changes its times or mode, and perhaps no byte.
LOOK, READ, RUN, LIST, UPDATE, TOUCH, WRITE = "look", "read", "run", "list", "update", "touch", "write"
STARTED, SEEN = "started", "seen"  # a program that was started and never seen could not be observed
UNSEEN = "unseen"  # it may have used more than the log says
HINDERED = "hindered"  # it did what an observed program can't: gain privileges, or debug itself

_OPEN, _OPEN_HOW, _CLONE = "open", "open_how", "clone"
# By use: the call's numbers on x86-64 and on ARM64, and for each path, the arguments that hold its folder and its name.
_PLAIN, _AT, _BOTH_AT = [(None, 0)], [(0, 1)], [(0, 1), (2, 3)]
_CALLS: list[tuple[str, int, int | None, list[Any]]] = [
    (_OPEN, 2, None, _PLAIN),  # open
    (_OPEN, 257, 56, _AT),  # openat
    (_OPEN_HOW, 437, 437, _AT),  # openat2
    (LOOK, 4, None, _PLAIN),  # stat
    (LOOK, 6, None, _PLAIN),  # lstat
    (LOOK, 21, None, _PLAIN),  # access
    (LOOK, 80, 49, _PLAIN),  # chdir
    (LOOK, 89, None, _PLAIN),  # readlink
    (LOOK, 262, 79, _AT),  # newfstatat
    (LOOK, 267, 78, _AT),  # readlinkat
    (LOOK, 269, 48, _AT),  # faccessat
    (LOOK, 332, 291, _AT),  # statx
    (LOOK, 439, 439, _AT),  # faccessat2
    (RUN, 59, 221, _PLAIN),  # execve
    (RUN, 322, 281, _AT),  # execveat
    (LIST, 217, 61, [(0, None)]),  # getdents64
    (TOUCH, 86, None, [(None, 0), (None, 1)]),  # link
    (TOUCH, 90, None, _PLAIN),  # chmod
    (TOUCH, 265, 37, _BOTH_AT),  # linkat
    (TOUCH, 268, 53, _AT),  # fchmodat
    (TOUCH, 280, 88, _AT),  # utimensat
    (WRITE, 76, 45, _PLAIN),  # truncate
    (WRITE, 82, None, [(None, 0), (None, 1)]),  # rename
    (WRITE, 83, None, _PLAIN),  # mkdir
    (WRITE, 84, None, _PLAIN),  # rmdir
    (WRITE, 85, None, _PLAIN),  # creat
    (WRITE, 87, None, _PLAIN),  # unlink
    (WRITE, 88, None, [(None, 1)]),  # symlink
    (WRITE, 258, 34, _AT),  # mkdirat
    (WRITE, 263, 35, _AT),  # unlinkat
    (WRITE, 264, 38, _BOTH_AT),  # renameat
    (WRITE, 266, 36, [(1, 2)]),  # symlinkat
    (WRITE, 316, 276, _BOTH_AT),  # renameat2
    (_CLONE, 56, 220, []),
    (HINDERED, 101, 117, []),  # ptrace
]
# Its column above, its number in a filter, the number of seccomp, and the registers of a call's number and arguments.
_MACHINES = {"x86_64": (0, 0xC000003E, 317, (15, 14, 13, 12, 7)), "aarch64": (1, 0xC00000B7, 277, (8, 0, 1, 2, 3))}
_CONT, _GETREGSET, _SEIZE, _LISTEN = 7, 0x4204, 0x4206, 0x4208
_OPTIONS = 0x2 | 0x4 | 0x8 | 0x80 | 0x100000  # follow fork, vfork and clone; stop where seccomp says; die with us
_EVENT_SECCOMP, _EVENT_STOP = 7, 128
_LOAD, _JUMP_IF_EQUAL, _RETURN, _ALLOW, _TRACE = 0x20, 0x15, 0x06, 0x7FFF0000, 0x7FF00000
_PR_SET_NO_NEW_PRIVS, _CLONE_UNTRACED, _AT_FDCWD, _PATH_MAX = 38, 0x800000, -100, 4096
_NOT_FILES = ("/proc/", "/sys/", "/dev/pts/")

_libc = ctypes.CDLL(None)


def signature(path: str) -> list[int] | None:
    """Any edit changes it, since nobody can set a ctime. It is empty for a folder or a device, and None for nothing."""
    try:
        found = os.stat(path)  # noqa: PTH116 (pathlib is slow for 100,000 files)
    except (OSError, ValueError):
        return None
    return [found.st_size, found.st_mtime_ns, found.st_ctime_ns] if stat.S_ISREG(found.st_mode) else []


def _call(function: Any, *arguments: int) -> int:
    return int(function(*map(ctypes.c_long, arguments)))


class Observer:
    def __init__(self, log: str) -> None:
        self._log = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._logged: set[tuple[str, str]] = set()
        self._machine = _MACHINES.get(os.uname().machine)
        column = self._machine[0] if self._machine else 0
        self._calls = {number: (use, paths) for use, *numbers, paths in _CALLS if (number := numbers[column])}

    def start(self, argv: list[str], cwd: str, env: dict[str, str], stdin: int, stdout: int) -> int:
        """As Popen, which would wait for an exec that waits for us. The program runs even if it can't be observed."""
        (wait, go), (self._failure, failed) = os.pipe(), os.pipe()
        self._note(STARTED)
        if pid := os.fork():
            os.close(failed)
            os.write(go, b"y" if self._machine and _call(_libc.ptrace, _SEIZE, pid, 0, _OPTIONS) == 0 else b"n")
            return pid
        try:
            os.setpgid(0, 0)
            os.chdir(cwd)
            os.dup2(stdin, 0)
            os.dup2(stdout, 1)
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
                signal.signal(number, signal.SIG_DFL)
            if os.read(wait, 1) == b"y":
                self._filter()
            os.execvpe(argv[0], argv, env)
        except OSError as error:
            os.write(failed, str(error.strerror).encode())
        finally:
            os._exit(1)

    def failure(self) -> str:
        """Once the program has ended: why it could not start, if it couldn't."""
        return os.read(self._failure, _PATH_MAX).decode()

    def resume(self, pid: int, status: int) -> None:
        """Let a thread that has stopped go on, as it would have with nobody looking."""
        event, number = status >> 16, os.WSTOPSIG(status)
        if event == _EVENT_SECCOMP:
            self._note(SEEN)
            try:
                self._read_call(pid)
            except PermissionError:
                self._note(UNSEEN)
            except (OSError, OverflowError):
                pass  # it has died, or its call is bad and will fail
        is_suspended = event == _EVENT_STOP and number != signal.SIGTRAP
        _call(_libc.ptrace, _LISTEN if is_suspended else _CONT, pid, 0, 0 if event else number)

    def _filter(self) -> None:
        assert self._machine
        _, machine, seccomp, _ = self._machine
        count = len(self._calls)
        steps = [(_LOAD, 0, 0, 4), (_JUMP_IF_EQUAL, 0, count + 1, machine), (_LOAD, 0, 0, 0)]
        steps += [(_JUMP_IF_EQUAL, count - i, 0, number) for i, number in enumerate(self._calls)]
        steps += [(_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _TRACE)]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        head = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
        _call(_libc.prctl, _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        _call(_libc.syscall, seccomp, 1, 0, ctypes.addressof(head))

    def _read_call(self, pid: int) -> None:
        assert self._machine
        registers = (ctypes.c_uint64 * 34)()
        vector = (ctypes.c_uint64 * 2)(ctypes.addressof(registers), ctypes.sizeof(registers))
        if _call(_libc.ptrace, _GETREGSET, pid, 1, ctypes.addressof(vector)):
            return
        number, *arguments = (registers[index] for index in self._machine[3])
        use, paths = self._calls.get(number, (UNSEEN, []))
        if use in (HINDERED, UNSEEN) or (use == _CLONE and arguments[0] & _CLONE_UNTRACED):
            self._note(UNSEEN if use == UNSEEN else HINDERED)
        for folder, name in paths:
            path = "" if name is None else os.fsdecode(_peek(pid, arguments[name], _PATH_MAX).partition(b"\0")[0])
            if not path and use != LIST:
                continue  # it is about a file that is already open
            if not path.startswith("/"):
                at = _AT_FDCWD if folder is None else ctypes.c_int(arguments[folder]).value
                path = f"{os.readlink(f'/proc/{pid}/' + ('cwd' if at == _AT_FDCWD else f'fd/{at}'))}/{path}"  # noqa: PTH115
            if use in (_OPEN, _OPEN_HOW):
                flags = arguments[name + 1]
                use = _opening(struct.unpack("Q", _peek(pid, flags, 8))[0] if use == _OPEN_HOW else flags)
            if use == RUN and _gains_privileges(path):
                self._note(HINDERED)
            if not path.startswith(_NOT_FILES):
                self._note(use, path)

    def _note(self, use: str, path: str = "") -> None:
        if (use, path) not in self._logged:
            self._logged.add((use, path))
            with suppress(OSError):  # a full disk is the program's to meet
                os.write(self._log, json.dumps([use, path, signature(path)]).encode() + b"\n")


def _peek(pid: int, address: int, size: int) -> bytes:
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, size, address)
    finally:
        os.close(memory)


def _opening(flags: int) -> str:
    if flags & (os.O_PATH | os.O_DIRECTORY):
        return LOOK
    if flags & os.O_TRUNC or (flags & os.O_WRONLY and flags & os.O_APPEND):
        return WRITE
    return TOUCH if flags & os.O_WRONLY else UPDATE if flags & (os.O_RDWR | os.O_CREAT) else READ


def _gains_privileges(program: str) -> bool:
    found = os.stat(program) if os.access(program, os.X_OK) else None  # noqa: PTH116
    return bool(found and found.st_mode & (stat.S_ISUID | stat.S_ISGID) and os.geteuid())
