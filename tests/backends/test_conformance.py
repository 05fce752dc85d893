"""What every back end must do, through the protocol alone."""

import contextlib
import hashlib
import json
import os
import random
import socket
import threading
import time
from dataclasses import replace

import psutil
import pytest

from evals.engines import NAMES, SbxDouble
from runner.egress.gateway import Gateway
from runner.egress.rules import HostRule, Policy
from runner.errors import RunnerError
from runner.files import private_folder
from runner.process import wait_until
from runner.sandbox import backends
from runner.sandbox.protocol import GUEST_HOME, Command, Limits, Mount, Presence, Requirements, Spec
from runner.units import MIB

pytestmark = pytest.mark.parametrize("engine", [*NAMES, "podman-remote"], indirect=True)

LIMITS = Limits(memory=512 * MIB, processes=64, cpus=1)
NOISE = bytes(range(256)) + b"\x10\x11\r\n" + random.Random(1).randbytes(3 * MIB)
_chosen = {}


class Subject:
    """One sandbox, with a workspace, a home, and a folder and a file that are read-only."""

    def __init__(self, engine, folder):
        key = engine.name + os.environ.get("CONTAINER_HOST", "")
        if key not in _chosen:
            requirements = Requirements(
                limits=LIMITS, hidden=[], checkout=None, cache=folder / "cache", image=engine.image, overlays=True
            )
            _chosen[key] = backends.choose(engine.name, requirements)
        self.backend = backends.load(engine.name)
        self.info = _chosen[key]
        self.handles = [{}]
        self.tree = private_folder(folder / 'work, "tree"')
        self.home = private_folder(folder / "home")
        self.shared = folder / "shared"
        self.shared.mkdir()
        for path in (self.shared / "note", folder / "single", folder / "unshared"):
            path.write_text("original")
            path.chmod(0o666)
        self.shared.chmod(0o777)  # so that only the mount can refuse a write
        self.at = self.backend.workspace_path(self.tree)
        mounts = [
            Mount(source=self.home, target=GUEST_HOME, writable=True),
            Mount(source=self.shared, target="/sandbox/shared"),
            Mount(source=folder / "single", target="/sandbox/single"),
        ]
        workspace = Mount(source=self.tree, target=self.at, writable=True)
        name = f"runner-test-{os.urandom(6).hex()}"
        self.spec = Spec(name, private_folder(folder / "backend"), workspace, mounts, LIMITS)
        self.sandbox = self.backend.create(self.info, self.spec, self.remember)

    def remember(self, handle):
        self.handles.append(json.loads(json.dumps(handle)))

    def attach(self, handle=None):
        handle = self.handles[-1] if handle is None else handle
        return self.backend.attach(self.info, self.spec.name, self.spec.folder, handle)

    def run(self, script, *arguments, timeout=60, **options):
        out = bytearray()
        err = bytearray()
        argv = ["/bin/sh", "-c", script, "sh", *arguments]
        result = self.sandbox.run(Command(argv, timeout, out.extend, err.extend, cwd=self.at, **options))
        return result, bytes(out), bytes(err)

    def output(self, script, *arguments, **options):
        result, out, err = self.run(script, *arguments, **options)
        assert result.ending == "exited", (result, out, err)
        assert result.exit_code == 0, (result, out, err)
        return out.decode()

    def is_beating(self):
        before = (self.tree / "beat").stat().st_size
        return wait_until(lambda: (self.tree / "beat").stat().st_size > before, 0.6)


# A grandchild in a session of its own, which ignores TERM and holds the streams open.
BEAT = """setsid sh -c 'trap "" TERM; (while :; do echo . >>beat; sleep 0.1; done) &' &
    until [ -s beat ]; do sleep 0.05; done"""


@pytest.fixture
def make(engine, tmp_path):
    made = []

    def make():
        made.append(Subject(engine, private_folder(tmp_path / str(len(made)))))
        return made[-1]

    yield make
    for subject in made:
        subject.attach().remove()


@pytest.fixture
def subject(make):
    return make()


def test_streams_are_byte_exact_and_apart(subject):
    result, out, err = subject.run("tee copy; head -c 70000 copy >&2", stdin=NOISE)
    assert result.exit_code == 0
    assert len(out) == len(NOISE)
    assert hashlib.sha256(out).digest() == hashlib.sha256(NOISE).digest()
    assert err == NOISE[:70000]
    assert subject.run("cat")[1:] == (b"", b"")


def test_exit_codes_are_the_commands_own(subject):
    for script, code in (("exit 1", 1), ("exit 124", 124), ("exit 125", 125), ("kill -KILL $$", 137)):
        result, out, err = subject.run(script, stdin=NOISE[:200_000])
        assert result.ending == "exited"
        assert result.exit_code == code
        assert result.limit_hit is None
        assert out == b""
        assert err == b""


@pytest.mark.promise(3)
def test_words_stay_words_and_values_stay_out_of_the_hosts_process_list(subject):
    words = ["", "a b", "it's", '"$(echo no)" `x` \\n', "two\nlines\n", "-n", "é\udcff", "*"]
    secret = os.urandom(8).hex()
    listed = []

    def look():
        listed.extend(" ".join(process.info["cmdline"] or []) for process in psutil.process_iter(["cmdline"]))
        time.sleep(0.1)

    script = 'printf "%s\\0" "$@" "$ODD" "$SECRET" "${PATH%%:*}" "$HOME" "$PWD"; sleep 0.3'
    env = {"ODD": "".join(words), "SECRET": secret}
    _, out, _ = subject.run(script, *words, env=env, first_on_path=["/first"], should_stop=look)
    assert os.fsdecode(out).split("\0") == [*words, *env.values(), "/first", GUEST_HOME, subject.at, ""]
    assert listed
    assert not [line for line in listed if secret in line]


def test_nothing_outlives_a_command(subject):
    subject.output(BEAT)
    assert not subject.is_beating()


@pytest.mark.promise(5)
def test_the_guests_deadline_ends_grandchildren(subject):
    result, _, _ = subject.run(f"{BEAT}; sleep 100", timeout=2)
    assert result.ending == "guest_deadline"
    assert result.exit_code is None
    assert not subject.is_beating()


@pytest.mark.promise(5)
def test_the_hosts_deadline_needs_no_help_from_the_guest(subject, monkeypatch):
    for module in ("stdio.launcher", "bubblewrap.sandbox"):
        monkeypatch.setattr(f"runner.sandbox.{module}.HOST_GRACE_S", 1)
    result, _, _ = subject.run(f"kill -STOP $PPID; {BEAT}; sleep 100", timeout=1.5)
    assert result.ending == "host_deadline"
    assert result.exit_code is None
    assert not subject.is_beating()
    assert subject.output("echo usable") == "usable\n"


def test_a_silent_command_stops_when_told(subject):
    result, _, _ = subject.run(f"{BEAT}; sleep 100", should_stop=(subject.tree / "beat").exists)
    assert result.ending == "stopped"
    assert not subject.is_beating()


@pytest.mark.promise(2)
def test_read_only_mounts_hold_and_the_host_is_hidden(subject, monkeypatch):
    monkeypatch.setenv("ONLY_ON_THE_HOST", "1")
    script = """cat /sandbox/shared/note /sandbox/single; echo
        for path in /sandbox/shared/note /sandbox/shared/new /sandbox/single /usr/bin/new; do
            true 2>/dev/null >>$path && echo wrote $path
        done
        for path; do [ -e "$path" ] && echo sees $path; done
        find /run /var/run/ /sandbox -type s 2>/dev/null; env | grep ONLY_ON; grep CapEff /proc/self/status
        [ "$(id -u)" != 0 ] && id -un >/dev/null && echo x >/tmp/x && echo named user"""
    seen = subject.output(script, str(subject.shared.parent / "unshared"), str(subject.spec.folder / "passwd"))
    assert seen == "originaloriginal\nCapEff:\t0000000000000000\nnamed user\n"
    assert os.listdir(subject.shared) == ["note"]
    assert all(mount in subject.sandbox.in_force().mounts for mount in subject.spec.mounts)


@pytest.mark.promise(3)
def test_a_secret_goes_in_private_and_comes_back_changed(subject):
    subject.sandbox.put_secret(f"{GUEST_HOME}/auth.json", NOISE[:5000])
    assert (subject.home / "auth.json").read_bytes() == NOISE[:5000]
    script = "stat -c %a ~/auth.json; [ -O ~/auth.json ] && wc -c <~/auth.json; echo new >~/next; mv ~/next ~/auth.json"
    assert subject.output(script).split() == ["600", "5000"]
    assert (subject.home / "auth.json").read_text() == "new\n"


def test_git_works_and_the_host_user_owns_what_the_guest_makes(subject):
    (subject.tree / "private").write_text("mine")
    (subject.tree / "private").chmod(0o600)
    commit = "git init -q && git add . && git -c user.name=A -c user.email=a@example.com commit -qm First"
    assert subject.output(f"ln -s /usr link; {commit} && git ls-files") == "link\nprivate\n"
    owners = {(path.lstat().st_uid, path.lstat().st_gid) for path in (subject.tree, *subject.tree.rglob("*"))}
    assert owners == {(os.getuid(), os.getgid())}


@contextlib.contextmanager
def echo_server():
    def echo(connection):
        with connection, contextlib.suppress(OSError):
            while chunk := connection.recv(65536):
                connection.sendall(chunk)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                connection, _ = listener.accept()
                accepted.append(connection)
                threading.Thread(target=echo, args=[connection], daemon=True).start()

    accepted = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        _, port = listener.getsockname()
        yield port, accepted
        listener.shutdown(socket.SHUT_RDWR)


CLIENT = """
import os, socket, sys, threading
from concurrent.futures import ThreadPoolExecutor
allowed, closed = [("127.0.0.1", int(port)) for port in sys.argv[1:]]

def round_trip(size):
    data, link = os.urandom(size), socket.create_connection(allowed)
    threading.Thread(target=lambda: (link.sendall(data), link.shutdown(socket.SHUT_WR))).start()
    return link.makefile("rb").read() == data

stuck = socket.create_connection(allowed, 0.5)
try:
    while True:
        stuck.sendall(bytes(1 << 20))
except TimeoutError:
    print("pushed back")
print(all(ThreadPoolExecutor(6).map(round_trip, [0, 1, 5 << 20, 1 << 20, *[999] * 300])))
print(socket.socket().connect_ex(closed) != 0)
"""


@pytest.mark.promise(6)
def test_the_gateway_is_the_only_network(subject):
    decisions = []
    with echo_server() as (allowed, _), echo_server() as (closed, reached):
        with Gateway(Policy([HostRule.parse(f"127.0.0.1:{allowed}")], []), decisions.append) as gateway:
            script = 'python3 -c "$@" && curl -s -o /dev/null -w %{http_code} http://unlisted.invalid/'
            seen = subject.output(script, CLIENT, str(allowed), str(closed), gateway=gateway)
        assert seen == "pushed back\nTrue\nTrue\n403"
        assert [decision.host for decision in decisions if not decision.allowed] == ["unlisted.invalid"]
        assert not reached
        script = 'env | grep -i ^http.*_proxy; curl -s "http://127.0.0.1:$1/"; echo $?'
        assert subject.output(script, str(allowed)) == "7\n"


def test_each_limit_holds_or_is_declared(subject, engine):
    limits = subject.sandbox.in_force().limits
    assert limits["memory"].value == LIMITS.memory
    assert {name for name, limit in limits.items() if limit.mechanism == "none"} == {
        name for name, limit in limits.items() if not limit.enforced
    }
    if limits["memory"].enforced and not isinstance(engine, SbxDouble):  # which has no VM to size
        result, out, _ = subject.run("python3 -c 'import time; x = b\"x\" * (700 << 20); time.sleep(5); print(1)'")
        assert out == b""
        assert result.exit_code != 0
        # On cgroup v1, Podman 4 tells only its own process of the kill, which is the service.
        is_untold = "CONTAINER_HOST" in engine.env and subject.info.version < "5" and "v1" in limits["memory"].mechanism
        assert result.limit_hit == (None if is_untold or subject.info.backend == "sbx" else "memory")
    if limits["processes"].enforced:
        _, out, _ = subject.run("for n in $(seq 100); do sleep 9 & done; sleep 3; echo started")
        assert out == b""
    result, _, _ = subject.run("exit 3")
    assert result.exit_code == 3
    assert result.limit_hit is None


@pytest.mark.promise(9, 10)
def test_another_process_can_stop_a_guest_keep_its_files_and_remove_it(subject):
    def work():
        with contextlib.suppress(Exception):
            subject.run(f"echo kept >~/auth.json; {BEAT}; sleep 100")

    worker = threading.Thread(target=work)
    worker.start()
    assert wait_until((subject.tree / "beat").exists, 60)
    assert subject.attach().presence() is Presence.RUNNING
    assert subject.attach().stop() is Presence.STOPPED
    assert not subject.is_beating()
    worker.join()
    assert subject.attach().presence() is Presence.STOPPED
    assert [subject.attach().remove() for _ in range(2)] == [Presence.GONE] * 2
    assert subject.attach().presence() is Presence.GONE
    assert (subject.home / "auth.json").read_text() == "kept\n"
    assert (subject.tree / "beat").stat().st_uid == os.getuid()


@pytest.mark.promise(10)
def test_a_creation_that_was_cut_short_is_removed_from_its_first_handle(subject):
    _before_creation, first_handle, *_ = subject.handles
    assert subject.attach(first_handle).remove() is Presence.GONE
    assert subject.attach().presence() is Presence.GONE


@pytest.mark.promise(10)
def test_a_look_alike_is_left_alone(subject, tmp_path):
    assert subject.attach().remove() is Presence.GONE
    folder = private_folder(tmp_path / "theirs")
    tree = private_folder(tmp_path / "their-tree")
    workspace = Mount(source=tree, target=subject.backend.workspace_path(tree), writable=True)
    spec = replace(subject.spec, folder=folder, workspace=workspace)
    handles = []
    theirs = subject.backend.create(subject.info, spec, handles.append)
    try:
        for handle in subject.handles:
            assert subject.attach(handle).remove() in (Presence.GONE, Presence.UNKNOWN)
        assert theirs.presence() in (Presence.RUNNING, Presence.STOPPED)
        assert theirs.run(Command(["true"], 30, print, print)).exit_code == 0
    finally:
        assert theirs.remove() is Presence.GONE


def test_an_overlay_is_offered_only_where_it_keeps_changes_apart(subject, tmp_path):
    if not subject.info.overlays:
        assert subject.info.backend != "bubblewrap" or not os.environ.get("CI")
        return
    overlay = Mount(
        source=subject.shared, target="/sandbox/over", writable=True, scratch=private_folder(tmp_path / "s")
    )
    assert subject.sandbox.remove() is Presence.GONE
    private_folder(subject.spec.folder)
    subject.sandbox = subject.backend.create(subject.info, replace(subject.spec, mounts=[overlay]), subject.remember)
    subject.output("echo changed >/sandbox/over/note")
    assert subject.output("cat /sandbox/over/note") == "changed\n"
    assert (subject.shared / "note").read_text() == "original"


@pytest.mark.promise(2)
def test_a_link_on_the_way_to_a_mount_stops_the_next_command(subject):
    private_folder(subject.tree / "web/modules")
    nested = Mount(source=subject.shared, target=f"{subject.at}/web/modules")
    assert subject.sandbox.remove() is Presence.GONE
    private_folder(subject.spec.folder)
    subject.sandbox = subject.backend.create(subject.info, replace(subject.spec, mounts=[nested]), subject.remember)
    assert subject.output("cat web/modules/note") == "original"
    (subject.tree / "web").rename(subject.tree / "moved")
    (subject.tree / "web").symlink_to("moved")
    with pytest.raises(RunnerError, match="a link is in the way"):
        subject.run("true")
