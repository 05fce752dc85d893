"""Ending a child with its whole process group, and nothing else."""

import signal
import subprocess

import pytest

from runner import process
from runner.process import ProcessIdentity, end, spawn, supervise

pytestmark = pytest.mark.promise(5)
IGNORES_TERM = """sh -c 'trap "" TERM; echo $$; exec sleep 100' &"""


@pytest.fixture
def family(monkeypatch):
    """Start a shell, and return it with the process whose id it prints first."""
    monkeypatch.setattr(process, "_GRACE_S", 0.5)
    members = []

    def start(script):
        leader = spawn(["sh", "-c", script])
        member = ProcessIdentity.of(int(leader.stdout.readline()))
        members.append(member)
        return leader, member

    yield start
    for member in members:
        member.send(signal.SIGKILL)


def test_a_deadline_ends_those_that_ignore_the_term_that_ends_their_leader(family):
    leader, member = family(f"{IGNORES_TERM} sleep 100")
    assert supervise(leader, timeout=0, stdout=len, stderr=len) == "deadline"
    assert not member.is_alive()


def test_an_exception_ends_the_whole_group(family):
    leader, member = family(f"{IGNORES_TERM} sleep 100")
    with pytest.raises(ZeroDivisionError):
        supervise(leader, timeout=60, stdout=len, stderr=len, should_stop=lambda: 1 / 0)
    assert not member.is_alive()


def test_a_group_is_ended_though_its_leader_has_exited(family):
    leader, member = family(IGNORES_TERM)
    leader.wait()
    end(leader)
    assert not member.is_alive()


def test_what_still_holds_the_pipes_does_not_outlive_a_leader_that_exits(family):
    leader, member = family(f"{IGNORES_TERM} exit 7")
    assert supervise(leader, timeout=60, stdout=len, stderr=len) == "exited"
    assert leader.returncode == 7
    assert not member.is_alive()


def test_a_daemon_that_has_let_go_of_the_pipes_outlives_the_client_that_started_it(family):
    leader, daemon = family("sleep 100 >/dev/null 2>&1 & echo $!")
    assert supervise(leader, timeout=60, stdout=len, stderr=len) == "exited"
    assert daemon.is_alive()


def test_the_rest_of_a_group_has_time_to_tidy_up(family, tmp_path, monkeypatch):
    tidy = f"""sh -c 'trap "sleep 0.1; touch {tmp_path}/tidied; exit" TERM; echo $$; while :; do sleep 0.05; done' &"""
    leader, _ = family(f"{tidy} sleep 100")
    monkeypatch.setattr(process, "_GRACE_S", 60)
    end(leader)
    assert (tmp_path / "tidied").exists()


def test_ctrl_c_as_a_child_starts_ends_that_child(monkeypatch):
    started = []

    class Interrupted(subprocess.Popen):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            started.append(self)
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(subprocess, "Popen", Interrupted)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        spawn(["sleep", "10"])
    assert signal.signal(signal.SIGTERM, before) is signal.default_int_handler
    [child] = started
    assert child.poll() == -signal.SIGKILL


def test_a_group_that_has_taken_over_the_id_is_left_alone(family):
    stranger, identity = family("echo $$; exec sleep 100")
    reaped = spawn(["true"])
    reaped.wait()
    reaped.pid = stranger.pid
    end(reaped)
    assert identity.is_alive()
    end(stranger)
