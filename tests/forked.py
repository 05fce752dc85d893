"""Most of a short command's time goes to imports. So the tests fork it from a process that has done them.

It is still the real program, in a process of its own, with its own streams, folder and variables. A command is started
afresh when it is spawned, when it is given a variable that Python reads as it starts, or has another git or
another network.
"""

import atexit
import contextlib
import json
import os
import re
import runpy
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

from evals.rig import ROOT

PROGRAMS = [(sys.executable, "-P", "-m", name) for name in ("runner", "evals.faults", "evals.apply_faults")]
READ_AT_START = re.compile(r"LANG\w*|LC_\w+|PYTHON\w+|LD_\w+|PYDANTIC\w+")
VARIABLES = {"LANG": "C.UTF-8", "PYTHONPATH": str(ROOT)}
PATH = "/usr/bin:/bin"
IMPORTED_LATE = (
    *("pathspec", "webencodings", "runner.preflight.planner"),
    *("runner.review.apply.flow", "runner.review.apply.recovery", "runner.runs.follow_up"),
)


def network():
    return os.path.realpath("/proc/thread-self/ns/net").rpartition("/")[2]


class Parent:
    def __init__(self):
        self.network = network()
        self.lock = threading.Lock()
        self.channel, theirs = socket.socketpair()
        with theirs:
            variables = VARIABLES | {"PATH": PATH, "PYDANTIC_DISABLE_PLUGINS": "1"}
            self.process = subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs, env=variables, cwd="/")

    def close(self):
        self.channel.close()
        self.process.wait()

    def run(self, argv, *, cwd, env, input, timeout):
        """As `subprocess.run`, with the output captured."""
        special = {name: value for name, value in env.items() if READ_AT_START.fullmatch(name)}
        is_usual = "LANG" in special and special.items() <= VARIABLES.items() and network() == self.network
        # GitPython looks for git as it is imported.
        has_same_git = shutil.which("git", path=env.get("PATH", "")) == shutil.which("git", path=PATH)
        if not (argv[:4] in PROGRAMS and is_usual and has_same_git and len(input) < 4096):
            return subprocess.run(argv, cwd=cwd, env=env, input=input, capture_output=True, timeout=timeout)
        (stdin, feed), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
        os.write(feed, input)
        talk, theirs = socket.socketpair()
        with self.lock, theirs:
            socket.send_fds(self.channel, [b"."], [stdin, stdout, stderr, theirs.fileno()])
        for descriptor in (feed, stdin, stdout, stderr):
            os.close(descriptor)
        with talk, talk.makefile("rw") as lines:
            job = {"argv": argv[3:], "cwd": cwd, "env": env}
            print(json.dumps(job, default=os.fspath), file=lines, flush=True)
            pid = int(lines.readline())
            pool = ThreadPoolExecutor()
            printed = [pool.submit(read_all, descriptor) for descriptor in (out, err)]
            pool.shutdown(wait=False)
            talk.settimeout(timeout)
            try:
                code = int(lines.readline())
            except BaseException:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                raise
        return subprocess.CompletedProcess(argv, code, *(stream.result(timeout) for stream in printed))


def read_all(descriptor):
    with open(descriptor, "rb") as stream:
        return stream.read()


def fork_for_each_command():
    """Return, in a new process, its streams and its channel. This one tells each caller how its command ends."""
    running = {}
    with socket.socket(fileno=os.dup(0)) as channel:
        while True:
            [ready, *_], _, _ = select.select([*running, channel], [], [])
            if ready is not channel:
                tell_ending(ready, *running.pop(ready))
                continue
            if not (descriptors := socket.recv_fds(channel, 1, 4)[1]):
                os._exit(0)
            if not (pid := os.fork()):
                for watch, (_, talk) in running.items():
                    os.close(watch)
                    os.close(talk)
                return descriptors
            *streams, talk = descriptors
            for stream in streams:
                os.close(stream)
            tell(talk, pid)
            running[os.pidfd_open(pid)] = (pid, talk)


def tell(talk, number):
    with contextlib.suppress(ConnectionError):  # the caller has given up
        os.write(talk, b"%d\n" % number)


def tell_ending(watch, pid, talk):
    tell(talk, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os.close(talk)
    os.close(watch)


def become_command(descriptors):
    """Return the command's words."""
    *streams, talk = descriptors
    with socket.socket(fileno=talk) as connection, connection.makefile() as lines:
        job = json.loads(lines.readline())
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    # These objects remember what kind of file the parent's streams were.
    sys.stdin = open(0, closefd=False, errors="surrogateescape")  # noqa: SIM115
    sys.stdout = open(1, "w", closefd=False, errors="surrogateescape")  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, closefd=False, errors="backslashreplace")  # noqa: SIM115
    os.chdir(job["cwd"])
    os.environ.clear()
    os.environ.update(job["env"])
    time.tzset()
    return job["argv"]


def leave(code):
    """As Python does, but without freeing each object, which would copy every page that is shared with the parent."""
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


def warm_up():
    import_module("runner.cli.app").build()
    for name in IMPORTED_LATE:
        import_module(name)
    import_module("runner.runs.detached").warm_up()


if __name__ == "__main__":
    warm_up()
    sys.argv = become_command(fork_for_each_command())
    try:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        if not isinstance(ending.code, int):
            raise
        leave(ending.code)
