import threading
import time

import pytest

from runner.meanwhile import meanwhile
from runner.workspace.git import inherited_lock


def test_the_work_and_the_block_run_at_once():
    both = threading.Barrier(2, timeout=30)
    with meanwhile(both.wait) as theirs:
        ours = both.wait()
    assert {ours, theirs()} == {0, 1}


def test_a_failure_goes_to_whoever_asks_for_the_result():
    with meanwhile(lambda: 1 / 0) as result:
        pass
    with pytest.raises(ZeroDivisionError):
        result()


def test_a_block_that_fails_leaves_no_work_behind():
    ended = []
    with pytest.raises(KeyError), meanwhile(lambda: ended.append(time.sleep(0.05))):
        raise KeyError
    assert ended


@pytest.mark.promise(9)
def test_git_in_the_thread_keeps_the_runs_lock_so_that_recovery_waits_for_it():
    token = inherited_lock.set(99)
    with meanwhile(inherited_lock.get) as lock:
        inherited_lock.reset(token)
    assert lock() == 99
