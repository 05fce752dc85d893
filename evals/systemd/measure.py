"""Inside the machine: use the library as a user's program would, and print as JSON what held its guests."""

import contextlib
import json
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

import runner

# It stays below the limit on a file's size, and keeps the memory: polling misses what comes and goes between polls.
_MEMORY_FILE = """
import os, time
file = os.memfd_create("data")
for _ in range(128):
    os.write(file, bytes(1 << 20))
time.sleep(60)
"""
_SPIN = """
import json, os, time
began, used = time.monotonic(), time.process_time()
while time.monotonic() < began + 8:
    pass
print(json.dumps([(time.process_time() - used) / (time.monotonic() - began), sorted(os.sched_getaffinity(0))]))
"""
_TIMEOUT_S = 120


def main() -> None:
    before = _group_of(os.getpid())
    filled = runner.execute(_MEMORY_FILE, memory="64m", timeout=_TIMEOUT_S)
    guest_groups = set()
    with ThreadPoolExecutor() as pool:
        spinning = [pool.submit(runner.execute, _SPIN, cpus=0.2, timeout=_TIMEOUT_S) for _ in range(2)]
        while not all(future.done() for future in spinning):
            for child in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error, OSError):
                    if child.name() == "python3" and child.status() != psutil.STATUS_ZOMBIE:
                        guest_groups.add(_group_of(child.pid))
            time.sleep(1)
    shares, cpus = zip(*(json.loads(future.result().stdout) for future in spinning), strict=True)
    measured = {
        "own_groups": [before, _group_of(os.getpid())],
        "guest_groups": sorted(guest_groups),
        "limit_hit": filled.limit_hit,
        "mechanism": filled.limits["memory"]["mechanism"],
        "not_enforced": filled.not_enforced,
        "cpu_share": max(shares),
        "cpus": cpus,
        "snippet_s": statistics.median(_time_of_an_empty_snippet() for _ in range(5)),
    }
    print(json.dumps(measured))


def _time_of_an_empty_snippet() -> float:
    began = time.monotonic()
    runner.execute(":", "shell", timeout=_TIMEOUT_S)
    return time.monotonic() - began


def _group_of(pid: int) -> str:
    return Path(f"/proc/{pid}/cgroup").read_text().strip().removeprefix("0::")


if __name__ == "__main__":
    main()
