"""`python -IS warm_client.py SOCKET ARGUMENTS` does what `python ARGUMENTS` would, in a fork of warm_server.py."""

import marshal
import os
import socket
import sys

with socket.socket(socket.AF_UNIX) as server:
    server.connect(sys.argv[1])
    socket.send_fds(server, [b"."], [0, 1, 2])
    server.sendall(marshal.dumps((sys.argv[2:], dict(os.environ), os.getcwd(), os.getppid())))  # noqa: PTH109
    server.shutdown(socket.SHUT_WR)
    status = server.recv(1)
    server.recv(1)  # until the fork has ended
sys.exit(status[0] if status else "warm_client.py: the fork died")
