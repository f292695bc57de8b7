"""Slow work whose result is always the same is done once in a run of the tests, by the worker that first needs it."""

import atexit
import fcntl
import os
import pickle
import shutil
import tempfile
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from gpuwhy import files
from gpuwhy.evidence import keys

VARIABLE = "GPUWHY_TEST_FOLDER"
if VARIABLE not in os.environ:  # pytest's first process makes it, and the others inherit it
    os.environ[VARIABLE] = tempfile.mkdtemp(dir="/tmp")  # it holds sockets, whose paths must be short
    atexit.register(shutil.rmtree, os.environ[VARIABLE])
FOLDER = Path(os.environ[VARIABLE])


@contextmanager
def turn(name):
    with (FOLDER / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def made(name, make):
    """A folder that `make` has filled. Change only a copy of it."""
    folder, done = FOLDER / name, FOLDER / f"{name}.done"
    with turn(name):
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            done.touch()
    return folder


def for_each_input(function):
    """Within one worker. Each caller gets a copy of its own."""
    pickled = lru_cache(lambda given: pickle.dumps(function(given)))
    return lambda given: pickle.loads(pickled(given))


def reading_once(run):
    """For `process.run`: nvdisasm and NVIDIA's report reader take up to a second, and many tests give them one file."""

    def remembering(argv, **options):
        if Path(argv[0]).name == "nvdisasm" and Path(argv[-1]).is_file():
            read, written = argv[-1], []
        elif "gpuwhy.formats.ncu.reader_process" in argv:
            read, written = argv[4], argv[5:6]
        else:
            return run(argv, **options)
        words = [word for word in argv if word not in (read, *written)]
        kept = FOLDER / keys.digest(words, repr(options), os.getenv("PYTHONPATH"), files.sha256(Path(read)))
        if kept.exists():
            finished, contents = pickle.loads(kept.read_bytes())
            for path, content in zip(written, contents, strict=True):
                Path(path).write_bytes(content)
        elif not (finished := run(argv, **options)).fault:
            files.write_bytes(kept, pickle.dumps((finished, [Path(path).read_bytes() for path in written])))
        return finished

    return remembering
