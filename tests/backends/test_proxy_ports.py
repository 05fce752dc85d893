"""A connection that cannot be taken costs that connection at most, and never the port."""

import errno
import resource
import socket
import threading
from functools import partial
from types import SimpleNamespace

import psutil
import pytest

from runner.egress import gateway as gateway_module
from runner.egress.gateway import Gateway
from runner.egress.rules import Policy
from runner.process import spawn, wait_until
from runner.sandbox import inbound
from runner.sandbox.stdio import relay

pytestmark = pytest.mark.promise(6)
GREETING = b"hello"


def out_of_descriptors(*_):
    raise OSError(errno.EMFILE, "Too many open files")


def answer_at(port):
    with socket.create_connection(("127.0.0.1", port), timeout=20) as connection:
        return connection.recv(100)


@pytest.fixture
def gateway(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        _, port = unused.getsockname()
    monkeypatch.setattr(gateway_module, "_FIRST_PORT", port - 1)
    monkeypatch.setattr(gateway_module, "_MOST_CONNECTIONS", 1)
    with Gateway(Policy([], []), print, services={"greeter": lambda guest: guest.sendall(GREETING)}) as made:
        yield made


@pytest.fixture
def relayed(gateway):
    """The real guest's end, on this machine's loopback."""
    child = spawn(relay.program([gateway.service_ports["greeter"]]))
    with relay.serving(child, gateway):
        yield child


def test_a_bubblewrap_port_rests_after_each_failed_accept_and_then_serves(gateway, monkeypatch):
    port = gateway.service_ports["greeter"]
    events = []

    class Listener(socket.socket):
        def accept(self):
            events.append("accept")
            return out_of_descriptors() if events.count("accept") <= 2 else super().accept()

    class Closing(threading.Event):
        def wait(self, timeout):
            events.append("rest")

    monkeypatch.setattr(inbound, "threading", SimpleNamespace(Event=Closing, Thread=threading.Thread))
    with (
        Listener(fileno=socket.create_server(("127.0.0.1", port)).detach()) as listener,
        inbound.accepting(listener, partial(gateway.serve, port=port)),
    ):
        assert answer_at(port) == GREETING
    assert events[:5] == ["accept", "rest", "accept", "rest", "accept"]


def test_a_thread_that_cannot_start_gives_its_slot_back(gateway, monkeypatch):
    def no_thread(_):
        raise RuntimeError("can't start new thread")

    def connect():
        guest, host = socket.socketpair()
        with guest:
            gateway.serve(host, gateway.service_ports["greeter"])
            return guest.recv(100)

    with monkeypatch.context() as starved:
        starved.setattr(threading.Thread, "start", no_thread)
        assert connect() == b""
    assert connect() == GREETING


def test_the_hosts_end_of_a_relay_outlives_a_lack_of_descriptors(gateway, relayed, monkeypatch):
    port = gateway.service_ports["greeter"]
    with monkeypatch.context() as starved:
        starved.setattr(socket, "socketpair", out_of_descriptors)
        assert answer_at(port) == b""
    assert answer_at(port) == GREETING


def test_the_guests_end_of_a_relay_sleeps_while_it_lacks_descriptors_and_then_serves(gateway, relayed):
    perl = psutil.Process(relayed.pid)
    limits = perl.rlimit(resource.RLIMIT_NOFILE)
    perl.rlimit(resource.RLIMIT_NOFILE, (perl.num_fds(), max(limits)))
    with socket.create_connection(("127.0.0.1", gateway.service_ports["greeter"]), timeout=20) as connection:
        sleeps = perl.num_ctx_switches().voluntary
        assert wait_until(lambda: perl.num_ctx_switches().voluntary > sleeps + 3, 10)  # one that spins never sleeps
        perl.rlimit(resource.RLIMIT_NOFILE, limits)
        assert connection.recv(100) == GREETING
