"""A program: join a guest's network namespace, open listeners there, and pass them back.

So the host accepts the guest's connections itself, and nothing of ours runs in the guest. It is a process of its
own because joining a user namespace cannot be undone. Its standard input is a Unix socket, and its arguments
are the ports. It starts once for each command, so it imports as little as it can.

Afterwards it answers each byte with a new socket of that network, with which the host can connect to the guest.
"""

import _socket
import ctypes
import fcntl
import sys

_NS_GET_USERNS = 0xB701


def main() -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    channel = _socket.socket(fileno=0)
    _, attached, _, _ = channel.recvmsg(1, _socket.CMSG_SPACE(4))
    if not attached:
        return
    network = int.from_bytes(attached[0][2][:4], sys.byteorder)
    # The guest may sit in a user namespace nested below the one that owns its network.
    for namespace in (fcntl.ioctl(network, _NS_GET_USERNS), network):
        if libc.setns(namespace, 0):
            raise OSError(ctypes.get_errno(), "setns failed")
    for port in sys.argv[1:]:
        listener = _socket.socket()
        listener.bind(("127.0.0.1", int(port)))
        listener.listen(256)
        _pass_back(channel, listener)
    while channel.recv(1):
        _pass_back(channel, _socket.socket())


def _pass_back(channel: _socket.socket, made: _socket.socket) -> None:
    descriptor = made.fileno().to_bytes(4, sys.byteorder)
    channel.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptor)])
    made.close()


if __name__ == "__main__":
    main()
