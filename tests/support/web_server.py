"""A small real HTTP server with two worker processes, and its load. It listens on loopback only.

    web_server.py serve PORT [QUIRK...]
    web_server.py load PORT [QUIRK...]

Every process adds its id to the file `pids`, and the server's events go to `events`, both in the current folder.
"""

import json
import os
import signal
import socket
import sys
import time
from pathlib import Path

WORKERS = 2
REQUESTS = 4
role, port, *quirks = sys.argv[1:]


def note(file, text):
    with Path(file).open("a") as stream:
        stream.write(f"{text}\n")


def work(listener):
    import nvtx

    note("pids", os.getpid())
    while True:
        with listener.accept()[0] as connection:
            path = connection.recv(4096).split()[1].decode()
            if path != "/health":
                note("events", path)
            if path == "/quit":
                os.kill(os.getppid(), signal.SIGTERM)
            if path.startswith("/square"):
                if "dies-under-load" in quirks:
                    print("out of memory", flush=True)
                    os.killpg(0, signal.SIGKILL)
                with nvtx.annotate("square"):
                    time.sleep(0.03 if "slow" in quirks else 0)
            elif path == "/warm":
                with nvtx.annotate("warm"):
                    pass
            served = Path("events").read_text().count("/square") if Path("events").exists() else 0
            wrong = "wrong-once" in quirks and served == 3 * REQUESTS
            body = int(path.rpartition("/")[2]) ** 2 + wrong if path.startswith("/square") else ""
            status = 503 if "never-ready" in quirks else 200
            connection.sendall(f"HTTP/1.0 {status} OK\r\n\r\n{body}".encode())


def dispatch(listener, workers):
    """Hands the requests to the workers in turn, so that a test knows that each has served."""
    for turn in range(sys.maxsize):
        with listener.accept()[0] as connection, socket.create_connection(workers[turn % WORKERS]) as worker:
            if request := connection.recv(4096):
                worker.sendall(request)
                connection.sendall(worker.recv(4096))


def stop(*_):
    note("events", "stopped gracefully")
    sys.exit()


def serve():
    if "dies-at-start" in quirks:
        sys.exit("no such model")
    if "daemon" in quirks and os.fork() == 0:
        os.setsid()
        note("pids", os.getpid())
        time.sleep(120)
        os._exit(0)
    signal.signal(signal.SIGTERM, signal.SIG_IGN if "ignores-stop" in quirks else signal.SIG_DFL)
    workers, children = [], []
    for number in range(WORKERS):
        listener = socket.create_server(("127.0.0.1", 0))
        workers.append(listener.getsockname())
        if (child := os.fork()) == 0:
            if number:  # one worker is only forked, and the other is a new program
                listener.set_inheritable(True)
                os.execv(sys.executable, [sys.executable, __file__, "work", str(listener.fileno()), *quirks])
            work(listener)
        children.append(child)
    if "ignores-stop" not in quirks:
        signal.signal(signal.SIGTERM, stop)
    try:
        dispatch(socket.create_server(("127.0.0.1", int(port))), workers)
    finally:
        for child in children:
            os.kill(child, signal.SIGKILL)


def get(path):
    with socket.create_connection(("127.0.0.1", int(port))) as connection:
        connection.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        return connection.recv(4096).decode().rpartition("\n")[2]


def load():
    if "hangs" in quirks:
        note("events", "hanging")
        time.sleep(120)
    requests = []
    for number in range(REQUESTS):
        start_ns = time.perf_counter_ns()
        print(int(get(f"/square/{number}")))
        requests.append({"arrival_ns": start_ns, "start_ns": start_ns, "end_ns": time.perf_counter_ns()})
    if "reports" in quirks:
        repetition = {"wall_ns": requests[-1]["end_ns"] - requests[0]["arrival_ns"], "requests": requests}
        sweep = [{"load": each, **repetition} for each in json.loads(os.environ.get("GPUWHY_LOADS", "[]"))]
        content = {"protocol": 1, "repetitions": [repetition], "sweep": sweep}
        Path(os.environ["GPUWHY_REPORT"]).write_text(json.dumps(content))


note("pids", os.getpid())
if role == "work":
    work(socket.socket(fileno=int(port)))
elif role == "get":
    get(quirks[0])
else:
    {"serve": serve, "load": load}[role]()
