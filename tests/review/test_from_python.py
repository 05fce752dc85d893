"""The diff, the report and apply, called on a typed record as a library calls them."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

from runner.errors import Refusal, RunnerError
from runner.models import RunRecord
from runner.process import Cancellation
from runner.review.apply import apply_result
from runner.review.apply.locking import checkout_key, queued
from runner.review.diff import diff_text
from runner.review.report import render
from runner.store.home import Home
from runner.store.records import load_record
from runner.workspace.user_repo.repository import Repository


@pytest.fixture
def home(desk):
    with mock.patch.dict(os.environ, desk.rig.env, clear=True):
        yield Home.at(desk.rig.state)


def test_the_diff_is_text(desk, home):
    assert "-line 2\n+two\n" in diff_text(RunRecord(**desk.run))


@pytest.mark.parametrize(
    ("claims", "seen"),
    [
        (["../a.txt", "/workspace/new.txt"], "the same 2 files"),
        (["a.txt", "/elsewhere/new.txt"], "not in the diff: /elsewhere/new.txt; also changed: new.txt"),
        (["a.txt", "../../new.txt"], "not in the diff: ../../new.txt; also changed: new.txt"),
    ],
)
def test_the_report_reads_a_claim_from_where_the_agent_started(desk, claims, seen):
    record = RunRecord(**desk.run)
    record.handoff.changed_files = claims
    assert seen in render(record)


def test_two_threads_apply_in_turn(desk, home):
    records = [load_record(home.run(desk.result(f"touch {name}; c {name}"))) for name in ("One", "Two")]
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda record: apply_result(record, home, cwd=desk.repo), records))
    assert sorted(desk.log()) == ["One", "Two"]
    assert desk.leftovers() == []


def test_an_apply_at_work_is_not_taken_for_a_dead_one_by_its_own_process(desk, home):
    record = RunRecord(**desk.run)
    desk.script(".git/hooks/pre-commit", "echo checking")

    def apply_again(_line):
        with pytest.raises(Refusal, match="another apply is at work"):
            apply_result(record, Home.at(desk.rig.folder / "other-state"), cwd=desk.repo)

    on_line = mock.Mock(side_effect=apply_again)
    apply_result(record, home, cwd=desk.repo, on_line=on_line)
    assert on_line.called


def test_apply_leaves_the_signal_handlers_and_the_current_folder_alone(desk, home):
    desk.script(".git/hooks/pre-commit", "echo checking")

    def process_state():
        return signal.getsignal(signal.SIGTERM), Path.cwd()

    during = set()
    apply_result(RunRecord(**desk.run), home, cwd=desk.repo, on_line=lambda _: during.add(process_state()))
    assert during == {process_state()}


def test_an_apply_that_waits_for_another_can_be_cancelled(desk, home):
    cancellation = Cancellation()
    cancellation.cancel()
    with queued(home, checkout_key(Repository.find(desk.repo)), Cancellation()), pytest.raises(RunnerError) as raised:
        apply_result(RunRecord(**desk.run), home, cwd=desk.repo, cancellation=cancellation)
    assert raised.value.code == "cancelled"
