"""`python -IS warm_client.py SOCKET ARGUMENTS` does what `python ARGUMENTS` would, in a fork of warm_server.py."""

import _socket as socket  # the imports of `socket` would double the cost of this
import marshal
import os
import sys

server = socket.socket(socket.AF_UNIX)
server.connect(sys.argv[1])
streams = b"".join(number.to_bytes(4, sys.byteorder) for number in (0, 1, 2))
server.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, streams)])
server.sendall(marshal.dumps((sys.argv[2:], dict(os.environ), os.getcwd(), os.getppid())))  # noqa: PTH109
server.shutdown(socket.SHUT_WR)
status = server.recv(1)
server.recv(1)  # until the fork has ended
sys.exit(status[0] if status else "warm_client.py: the fork died")
