"""Start gpuwhy and Snakemake without waiting for their imports, which are most of a short command's time.

Each command, and each job of a study, is still a process of its own, with its own folder, variables and streams. It is
a fork of a server, though, so no signal to the client reaches it. Tests that send signals start plain processes, and
so does the wheel's test; between them they start every stage from nothing.
"""

import atexit
import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

from gpuwhy.evidence import keys
from support import once

HERE = Path(__file__).parent
# Python or a library reads these as it starts, so other values need another server.
READ_AT_START = ("PYTHON", "LANG", "LC_", "HOME", "XDG_", "MPL", "MATPLOTLIB", "LD_")


def python(env):
    """A command that stands for `python` under these variables, before `-m` or `-c`. The workers share the servers."""
    address = once.FOLDER / keys.digest({name: env[name] for name in env if name.startswith(READ_AT_START)})
    client = [sys.executable, "-IS", str(HERE / "warm_client.py"), str(address)]
    with once.turn(address.name):
        if not address.exists():
            _start(env, client)
    return client


def runs():
    """For a `with` block, in which this process runs studies and does not stop them."""
    return mock.patch.object(subprocess.Popen, "__init__", starting_with(python(os.environ)))


def starting_with(client):
    """A `Popen.__init__` that knows how gpuwhy starts Snakemake, and Snakemake a job. Other programs start as ever."""
    snakemake, job, start = [sys.executable, "-P", "-c"], " -P -m gpuwhy stage ", subprocess.Popen.__init__

    def warm(self, args, *more, **options):
        if isinstance(args, str):
            args = args.replace(shlex.quote(sys.executable) + job, shlex.join(client) + job)
        elif isinstance(args, list) and args[:3] == snakemake:
            args = [*client, *args[1:]]
        start(self, args, *more, **options)

    return warm


def _start(env, client):
    env = {**env, once.VARIABLE: str(once.FOLDER)}
    with socket.create_server(client[-1], family=socket.AF_UNIX) as listener:
        command = [sys.executable, "-m", "support.warm_server", str(listener.fileno()), *client]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)  # or Python would take them for seekable
        server = subprocess.Popen(command, cwd=HERE.parent, env=env, pass_fds=[listener.fileno()], **pipes)
    atexit.register(server.communicate)  # no worker exits before all tests have run
