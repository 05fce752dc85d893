"""The proxy's throughput over 64 open connections, beside direct loopback connections, and its memory."""

import contextlib
import multiprocessing
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil

from evals.bench.timing import MACHINE, medians
from evals.report import publish
from runner.egress.gateway import Gateway
from runner.egress.rules import HostRule, Policy
from runner.units import KIB, MIB

_CONNECTIONS = 64
_EACH = 32 * MIB
_BLOCK = bytes(256 * KIB)


def _send(connection: socket.socket) -> None:
    with connection:
        connection.recv(1)
        for _ in range(_EACH // len(_BLOCK)):
            connection.sendall(_BLOCK)


def _source(listener: socket.socket) -> None:
    while True:
        threading.Thread(target=_send, args=(listener.accept()[0],)).start()


def _proxy(listener: socket.socket, allowed: int) -> None:
    gateway = Gateway(Policy([HostRule("127.0.0.1", allowed)]), lambda decision: None)
    while True:
        gateway.serve(listener.accept()[0], gateway.proxy_port)


@contextlib.contextmanager
def _serving(serve: Callable[[socket.socket], None]) -> Iterator[tuple[int, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
        process = multiprocessing.get_context("fork").Process(target=serve, args=(listener,))
        process.start()
        try:
            yield listener.getsockname()[1], psutil.Process(process.pid)
        finally:
            process.kill()
            process.join()


def _download(port: int, through: int | None) -> None:
    all_open = threading.Barrier(_CONNECTIONS)

    def one(_: int) -> int:
        with socket.create_connection(("127.0.0.1", through or port)) as connection:
            if through:
                connection.sendall(f"CONNECT 127.0.0.1:{port} HTTP/1.1\r\nhost: x\r\n\r\n".encode())
                connection.recv(KIB)
            all_open.wait()
            connection.sendall(b".")
            return sum(iter(partial(connection.recv_into, bytearray(len(_BLOCK))), 0))

    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        if set(pool.map(one, range(_CONNECTIONS))) != {_EACH}:
            raise RuntimeError("a download came short")


def main() -> None:
    with _serving(_source) as (port, _), _serving(partial(_proxy, allowed=port)) as (through, proxy):
        resident: list[int] = []
        subjects = {"direct": partial(_download, port, None), "proxy": partial(_download, port, through)}
        taken = medians({**subjects, "memory": lambda: resident.append(proxy.memory_info().rss)}, rounds=7)
    speeds = {name: _CONNECTIONS * _EACH / MIB / taken[name] for name in subjects}
    rows: dict[str, dict[str, object]] = {
        name: {"through": name, "MiB/s": round(speed), "ratio": round(speed / speeds["direct"], 2)}
        for name, speed in speeds.items()
    }
    rows["proxy"]["resident MiB after each 2 GiB"] = " ".join(str(size // MIB) for size in resident)
    publish("proxy", list(rows.values()), machine=MACHINE, connections=_CONNECTIONS)


if __name__ == "__main__":
    main()
