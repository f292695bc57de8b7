"""Have the kernel hold back the writes that Python's hooks can't see: a shell's, or a C library's. Linux only.

`python fence.py` lays an overlay on the user's folder, in a mount namespace of its own, so that writes there work and
then vanish. With Landlock it refuses writes anywhere else. It does as much of that as the kernel allows, and then
becomes the program. It runs before each trial, so it imports little.
"""

# pathlib takes longer to import than the rest takes to run.
# ruff: noqa: PTH101, PTH102, PTH103, PTH110, PTH111, PTH112, PTH116, PTH118, PTH120, PTH123, PTH208

from __future__ import annotations

import ctypes
import os
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

_CANNOT_START = 127
_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
# Landlock's calls have the same numbers on x86-64 and ARM64.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _ASK_VERSION, _PATH_BENEATH = 444, 445, 446, 1, 1
_WRITE_FILE, _MAKE_AND_REMOVE, _MOVE, _TRUNCATE = 1 << 1, 0x1FF0, 1 << 13, 1 << 14
_PR_SET_NO_NEW_PRIVS = 38
# Devices and shared memory; threads' names, which CUDA sets; and where MPS and Nsight meet their clients.
_NEEDED = ("/dev", "/dev/shm", "/proc", "/sys", "/tmp/nvidia-mps", "/tmp/nvidia")

_libc = ctypes.CDLL(None, use_errno=True)


def command(argv: Sequence[str], folder: Path, scratch: Path, passing: Sequence[str]) -> list[str]:
    """Each run of it starts from the real `folder`. It makes those of `passing` that are missing, as folders."""
    from gpuwhy.harness.held.changes import OVERLAY_NAME

    real = [os.path.realpath(path) for path in (str(folder), str(scratch), *passing)]
    return [sys.executable, "-I", "-S", __file__, OVERLAY_NAME, *real, "--", *argv]


def not_held_back(folder: Path) -> str:
    """For a program that will run in `folder`."""
    import subprocess

    from gpuwhy.scratch import scratch_folder

    with scratch_folder() as scratch:
        asked = subprocess.run(command([], folder, scratch, []), capture_output=True, check=False)
    return _in_words(b"overlay" in asked.stdout, b"landlock" in asked.stdout)


def _in_words(has_overlay: bool, has_landlock: bool) -> str:
    always = "gpuwhy can't hold back network requests, uploads, or changes to a database on a server."
    native = "shell commands and libraries that are not written in Python (such as h5py)"
    where = " outside this folder" if has_overlay else ""
    if has_landlock:
        return f"{always} If {native} try to write files{where}, they get an error, and your files stay as they are."
    return f"{always} On this machine, {native} can also change or delete your files{where}."


def _call(function: ctypes._NamedFuncPointer, *arguments: object) -> int:
    result = int(function(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _contains(folder: str, path: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _suits_overlay(folder: str, real: list[str]) -> bool:
    """An overlay would hide a disk that is mounted inside the folder."""
    points = (line.split()[4] for line in _read("/proc/self/mountinfo").splitlines())
    mounts = (os.fsdecode(p.decode("unicode_escape").encode("latin-1") if b"\\" in p else p) for p in points)
    inside = (mount for mount in mounts if mount != folder and _contains(folder, mount))
    if any(not any(_contains(path, mount) for path in real) for mount in inside):
        return False
    # In a user namespace, an overlay can't change what belongs to another user or group.
    found = os.stat(folder)
    is_ours = not os.geteuid() or (found.st_uid, found.st_gid) == (os.geteuid(), os.getegid())
    return is_ours and not any(_contains(path, folder) for path in real)


def _own_mounts() -> None:
    user, group = os.geteuid(), os.getegid()
    _call(_libc.unshare, _NEW_MOUNTS | (_NEW_USER if user else 0))
    if user:
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            with open(f"/proc/self/{name}", "wb") as file:
                file.write(text.encode())
    # Our mounts reach nobody else, and an automounter's still reach us.
    _call(_libc.mount, None, b"/", None, _MS_REC | _MS_SLAVE, None)


def _by_descriptor(path: str) -> bytes:
    """A name that needs no escaping, and that leads to the real path even once the overlay covers it."""
    return b"/proc/self/fd/%d" % os.open(path, os.O_PATH)


def _mount_overlay(name: str, folder: str, scratch: str) -> None:
    layers = f"{scratch}/overlay-{os.urandom(6).hex()}"
    upper, work, found = f"{layers}/upper", f"{layers}/work", os.stat(folder)
    os.makedirs(upper)
    os.mkdir(work)
    os.chown(upper, found.st_uid, found.st_gid)
    os.chmod(upper, stat.S_IMODE(found.st_mode))
    options = b"lowerdir=%s,upperdir=%s,workdir=%s" % tuple(map(_by_descriptor, (folder, upper, work)))
    options += b",userxattr" if os.geteuid() else b",redirect_dir=on"
    try:
        # Without `volatile`, which came in Linux 5.10, the program's exit waits for the whole disk to be synced.
        _call(_libc.mount, name.encode(), os.fsencode(folder), b"overlay", 0, options + b",volatile")
    except OSError:
        _call(_libc.mount, name.encode(), os.fsencode(folder), b"overlay", 0, options)
    finally:
        for parent, names, _ in os.walk(work):  # the kernel makes these with no permissions, so nobody could clear them
            for each in names:
                os.chmod(f"{parent}/{each}", 0o700)


def _works_in_a_child(name: str, folder: str, scratch: str) -> bool:
    """There is no way out of a user namespace, and some systems let one be made and then refuse it everything."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        _own_mounts()
        _mount_overlay(name, folder, scratch)
        os._exit(0)
    finally:
        os._exit(1)


def _overlay(name: str, folder: str, scratch: str, real: list[str]) -> bool:
    try:
        if not _suits_overlay(folder, real) or (os.geteuid() and not _works_in_a_child(name, folder, scratch)):
            return False
        _own_mounts()
        kept = {path: _by_descriptor(path) for path in sorted(real) if _contains(folder, path) and os.path.exists(path)}
        _mount_overlay(name, folder, scratch)
    except OSError:
        return False
    for path, source in kept.items():
        _call(_libc.mount, source, os.fsencode(path), None, _MS_BIND | _MS_REC, None)
    return True


def _python_libraries(argv: list[str], folder: str) -> list[str]:
    """Where the Python that the program is likely to use keeps its packages' bytecode."""
    programs = [os.path.join(folder, word) for word in argv[:1] if "/" in word]
    on_path = (f"{each}/python3" for each in os.get_exec_path())
    programs += [next(filter(os.path.exists, on_path), "")]
    found = []
    for library in {os.path.dirname(os.path.dirname(program)) + "/lib" for program in programs if program}:
        names = os.listdir(library) if os.access(library, os.R_OK) and os.path.isdir(library) else []
        found += [os.path.realpath(f"{library}/{name}/site-packages") for name in names if name.startswith("python3")]
    return [path for path in found if not _contains(path, folder)]


def _landlock(writable: list[str]) -> bool:
    try:
        version = _call(_libc.syscall, _CREATE_RULESET, None, 0, _ASK_VERSION)
        rights = _WRITE_FILE | _MAKE_AND_REMOVE | (_MOVE if version >= 2 else 0) | (_TRUNCATE if version >= 3 else 0)
        rules = _call(_libc.syscall, _CREATE_RULESET, rights.to_bytes(8, sys.byteorder), 8, 0)
        for path in filter(os.path.exists, writable):
            allowed = rights if os.path.isdir(path) else rights & (_WRITE_FILE | _TRUNCATE)
            rule = allowed.to_bytes(8, sys.byteorder) + os.open(path, os.O_PATH).to_bytes(4, sys.byteorder)
            _call(_libc.syscall, _ADD_RULE, rules, _PATH_BENEATH, rule, 0)
        _call(_libc.prctl, _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        _call(_libc.syscall, _RESTRICT_SELF, rules, 0)
    except OSError:
        return False
    return True


def _make_cuda_devices() -> None:
    """On its first use after a boot, CUDA runs this setuid program, which would have no privileges inside the fence."""
    if os.path.exists("/proc/driver/nvidia") and not os.path.exists("/dev/nvidia-uvm"):
        os.system("nvidia-modprobe -u -c=0 >/dev/null 2>&1")


def _become(argv: list[str]) -> None:
    """Undo what Python's start did: it ignores two signals, and may have set LC_CTYPE."""
    import _signal

    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    given = (each.partition(b"=") for each in _read("/proc/self/environ").split(b"\0"))
    os.execvpe(argv[0], argv, {name: value for name, _, value in given if name})


def main() -> None:
    """With no program, it prints what it was able to do."""
    end = sys.argv.index("--")
    (name, folder, scratch, *passing), argv = sys.argv[1:end], sys.argv[end + 1 :]
    real = [scratch, *passing]
    for path in real:  # the program could not make them, since it may not write in their parents
        try:  # noqa: SIM105 (contextlib is slow to import)
            os.makedirs(path)
        except OSError:
            pass
    _make_cuda_devices()
    try:
        has_overlay = _overlay(name, folder, scratch, real)
        os.chdir(folder)
        writable = [*real, *_NEEDED, os.environ.get("CUDA_MPS_PIPE_DIRECTORY", ""), os.path.expanduser("~/.nv")]
        writable += filter(os.path.isfile, ("/dev/stdout", "/dev/stderr"))  # a shell opens them again by name
        has_landlock = _landlock(writable + _python_libraries(argv, folder) + [folder] * has_overlay)
        if argv:
            _become(argv)
    except OSError as error:
        print(f"can't start {argv[0] if argv else 'a program'}: {error.strerror}", file=sys.stderr)
        sys.exit(_CANNOT_START)
    print("overlay" * has_overlay, "landlock" * has_landlock)


if __name__ == "__main__":
    main()
