import contextlib
import threading

import pytest

from runner.meanwhile import Abandoned, meanwhile
from runner.process import ProcessIdentity, wait_until
from runner.workspace.git import Git, inherited_lock


def test_the_work_and_the_block_run_at_once():
    both = threading.Barrier(2, timeout=30)
    with meanwhile(both.wait) as theirs:
        assert {both.wait(), theirs()} == {0, 1}


def test_a_failure_goes_to_whoever_asks_for_the_result():
    with meanwhile(lambda: 1 / 0) as result, pytest.raises(ZeroDivisionError):
        result()


def test_git_ends_with_the_block_and_gives_no_answer_that_could_be_kept(tmp_path):
    git = Git(tmp_path).with_config({"alias.hang": "!echo $$ > draft; mv draft pid; exec sleep 3600"})
    with contextlib.suppress(KeyboardInterrupt), meanwhile(lambda: git.attempt("hang")) as result:
        assert wait_until((tmp_path / "pid").exists, 30)
        sleeper = ProcessIdentity.of(int((tmp_path / "pid").read_text()))
        raise KeyboardInterrupt
    assert not sleeper.is_alive()
    with pytest.raises(Abandoned):
        result()


@pytest.mark.promise(9)
def test_git_in_the_thread_keeps_the_runs_lock_so_that_recovery_waits_for_it():
    token = inherited_lock.set(99)
    with meanwhile(inherited_lock.get) as lock:
        inherited_lock.reset(token)
        assert lock() == 99
