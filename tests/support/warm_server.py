"""Import gpuwhy and Snakemake once, and run each client's command in a fork. It ends with its standard input."""

import atexit
import gc
import importlib
import marshal
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from gpuwhy.evidence.secrets import shapes
from gpuwhy.stages import STAGES
from gpuwhy.toolchain import process
from support import once, warm

LOADED = (
    *(f"gpuwhy.stages.{stage}" for stage in (*STAGES, "conclude", "measuring")),
    *("gpuwhy.cli.main", "gpuwhy.cli.run", "gpuwhy.cli.stage", "gpuwhy.cli.audit", "gpuwhy.pipeline.rules"),
    *("snakemake.cli", "snakemake.report.html_reporter", "smart_open"),
    *("scipy.special", "matplotlib.backends.backend_svg"),
)


def become(connection):
    """Take the client's place, and give its arguments."""
    for number, stream in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(stream, number)
        os.close(stream)
    with connection.makefile("rb") as sent:
        arguments, env, folder, parent = marshal.load(sent)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    os.getppid = lambda: parent
    tempfile.tempdir = None
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    return arguments


def run(arguments):
    """As Python runs `[-P] -m MODULE ...` or `[-P] -c CODE ...`. It gives the exit status."""
    if arguments[0] != "-P":
        sys.path.insert(0, str(Path.cwd()))
    how, what, *rest = arguments[arguments[0] == "-P" :]
    sys.argv = [how, *rest]
    try:
        if how == "-m":
            runpy.run_module(what, run_name="__main__", alter_sys=True)
        else:
            exec(what, {"__name__": "__main__"})
    except SystemExit as ending:
        if ending.code is None or isinstance(ending.code, int):
            return ending.code or 0
        print(ending.code, file=sys.stderr)
        return 1
    except BaseException:
        sys.excepthook(*sys.exc_info())
        return 1
    return 0


def serve(connection):
    try:
        status = run(become(connection))
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        connection.send(bytes([status]))
    finally:
        os._exit(0)  # taking the imports apart would cost most of what the fork saves


def main(descriptor, *client):
    gc.disable()
    for name in LOADED:
        importlib.import_module(name)
    shapes._rules()  # loads the secret scanner
    sys.modules["snakemake.cli"].get_argument_parser()  # finds its plugins
    sys.modules["gpuwhy.report.study.figures"].timings([("a", [1])], "a", is_time=True)  # loads the fonts
    process.run = once.reading_once(process.run)
    gc.freeze()
    gc.enable()
    subprocess.Popen.__init__ = warm.starting_with(list(client))
    del sys.path[0]  # the tests' folder
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.socket(fileno=int(descriptor))
    while 0 not in select.select([0, listener], [], [])[0]:
        with listener.accept()[0] as connection:
            if not os.fork():
                listener.close()
                serve(connection)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
