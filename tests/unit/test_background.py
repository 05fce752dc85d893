"""Work that is done beside the agent."""

import threading

from runner.pipeline.background import Background


def test_work_holds_off_until_somebody_waits_for_it_also_the_second_time():
    background = Background()
    assert background.wait()
    for _ in range(2):
        done = threading.Event()
        background.begin(done.set, delay=3600)
        assert not done.wait(0.05)
        assert background.wait(60)
        assert done.is_set()


def test_a_wait_tells_of_work_that_is_still_under_way():
    background = Background()
    may_end = threading.Event()
    background.begin(may_end.wait, delay=0)
    assert not background.wait(0)
    may_end.set()
    assert background.wait(60)
