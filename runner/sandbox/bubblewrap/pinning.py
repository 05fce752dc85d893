"""Choosing the CPUs for a guest that no cgroup holds to its share, so that guests spread over the machine."""

import contextlib
import errno
import itertools
import os
import socket
from collections.abc import Iterator


@contextlib.contextmanager
def least_used_cpus(count: int, pool: str = "sandboxed") -> Iterator[set[int]]:
    """Of those that this process may use. No CPU gets a second guest while another has none.

    A claim is the name of an abstract socket that never listens. All runners see it, and it ends with its process.
    """
    allowed = sorted(os.sched_getaffinity(0))
    places = ((cpu, guest) for guest in itertools.count() for cpu in allowed)
    chosen: set[int] = set()
    with contextlib.ExitStack() as claims:
        while len(chosen) < min(count, len(allowed)):
            cpu, guest = next(places)
            if cpu not in chosen and (claim := _claim(f"\0{pool}-cpu{cpu}-{guest}")):
                claims.enter_context(claim)
                chosen.add(cpu)
        yield chosen


def _claim(name: str) -> socket.socket | None:
    claim = socket.socket(socket.AF_UNIX)
    try:
        claim.bind(name)
    except OSError as error:
        claim.close()
        if error.errno != errno.EADDRINUSE:
            raise
        return None
    return claim
