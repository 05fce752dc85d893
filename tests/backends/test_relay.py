"""The host's end of the relay, when the guest's end breaks the rules."""

import select
import sys
import threading

import pytest

from runner.egress.gateway import Gateway
from runner.egress.rules import Policy
from runner.errors import RunnerError
from runner.process import spawn
from runner.sandbox.stdio.relay import HEADER, WINDOW, Kind, serving

PORT = 3129
PLAYER = (
    "import sys; sys.stdout.buffer.write(open(sys.argv[1], 'rb').read()); sys.stdout.flush(); sys.stdin.buffer.read()"
)


def frame(kind, number=1, amount=0):
    return HEADER.pack(kind, number, amount) + bytes(min(amount, WINDOW) if kind == Kind.DATA else 0)


@pytest.mark.promise(6)
@pytest.mark.parametrize(
    "breach",
    [
        pytest.param(frame(Kind.OPEN, 2, 22), id="a port that was not offered"),
        pytest.param(frame(Kind.OPEN, 1, PORT), id="an id in use"),
        pytest.param(frame(Kind.DATA, 1, 1 << 31), id="an endless frame"),
        pytest.param(frame(Kind.DATA, 1, WINDOW) * 8, id="more than the window"),
        pytest.param(frame(Kind.TAKEN, 1, 1 << 20), id="credit for what was never sent"),
        pytest.param(frame(99), id="an unknown kind"),
    ],
)
def test_a_breach_ends_the_guests_network(breach, tmp_path):
    hung_up = threading.Event()

    def never_reads(connection):
        waiting = select.poll()
        waiting.register(connection, select.POLLHUP)
        if waiting.poll(20_000):
            hung_up.set()

    (tmp_path / "frames").write_bytes(frame(Kind.READY) + frame(Kind.OPEN, 1, PORT) + breach)
    with (
        Gateway(Policy([], []), print, services={"slow": never_reads}) as gateway,
        serving(spawn([sys.executable, "-c", PLAYER, tmp_path / "frames"]), gateway),
    ):
        assert gateway.service_ports["slow"] == PORT
        assert hung_up.wait(10)


@pytest.mark.parametrize("stream", ["1", "2"])
def test_a_relay_that_does_not_start_says_why(stream):
    child = spawn(["sh", "-c", f"echo perl: executable file not found >&{stream}"])
    with pytest.raises(RunnerError, match="file not found"), serving(child, Gateway(Policy([], []), print)):
        pass
