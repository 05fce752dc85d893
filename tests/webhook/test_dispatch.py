"""What the dispatcher does when the process that should recover a run cannot be started."""

import pytest

from runner.api import Runner
from runner.errors import RunnerError
from runner.features.webhook.dispatch import Dispatcher
from runner.features.webhook.tickets import Tickets
from runner.preflight.request import Request
from runner.process import wait_until
from runner.runs import supervisor


@pytest.mark.promise(9)
def test_a_recovery_that_cannot_start_is_tried_again_before_its_task_is_given_up(tmp_path, monkeypatch):
    tries = []

    def fail_to_recover(paths, **options):
        tries.append(paths.id)
        raise RunnerError("not_started", "the run did not start: out of memory")

    monkeypatch.setattr(supervisor, "wait", fail_to_recover)
    runner = Runner(repo=tmp_path, home=tmp_path / "state")
    log = []
    tickets = Tickets(runner.home, tmp_path / "queue", max_waiting=1)
    ticket, _ = tickets.accept("Do it", None)
    tickets.move(ticket.id, "started")
    with Dispatcher(runner, tickets, Request("", tmp_path), log.append).working(jobs=1):
        assert wait_until(lambda: tickets.get(ticket.id).stage == "closed", 60)
    assert tries == [ticket.id] * 3
    assert "cannot be finished" in log[-1]
