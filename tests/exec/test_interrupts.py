"""Whatever is raised in `runner.execute`, and whenever, nothing that the snippet owned is left."""

import contextlib
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

import runner
from runner.sandbox.bubblewrap.sandbox import BubblewrapSandbox
from runner.snippets import files, log

pytestmark = pytest.mark.promise(10)
PACKAGE = os.path.dirname(runner.__file__)
OWNERS = tuple(
    f"{PACKAGE}/{part}" for part in ("snippets", "sandbox/owned", "sandbox/bubblewrap/sandbox", "store/journal")
)


@contextlib.contextmanager
def on_each_call(react):
    def trace(frame, event, _):
        code = frame.f_code
        if code.co_filename.startswith(OWNERS) and not code.co_name.startswith("<"):
            react(f"{code.co_qualname}:{frame.f_lineno}")

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(before)


def groups_of(state):
    journals = (log.Journal.read(path) for path in state.glob("snippets/log/*"))
    handles = (journal.written["ledger"].get("handle", {}) for journal in journals)
    return [group for handle in handles for group in handle.get("cgroups", []) if Path(group).exists()]


def test_an_interrupt_at_any_call_leaves_no_folder_process_or_open_entry(state, tmp_path):
    runner.execute("true", "shell")  # so that imports and preflight are behind us
    calls = []
    with on_each_call(calls.append):
        runner.execute("touch made", "shell", out=tmp_path / "out")
    children = psutil.Process().children(recursive=True)
    assert any(call.startswith("Job.close") for call in calls)
    reached = set()
    for number, moment in enumerate(dict.fromkeys(calls)):

        def interrupt(call, moment=moment):
            if call == moment:
                reached.add(moment)
                raise KeyboardInterrupt

        with contextlib.suppress(KeyboardInterrupt), on_each_call(interrupt):
            runner.execute("touch made", "shell", out=tmp_path / f"out-{number}")
            assert moment not in reached, "the interrupt was swallowed"
        assert not list(state.glob("snippets/open/*")), moment
        assert psutil.Process().children(recursive=True) == children, moment
    assert len(set(calls) - reached) <= 3  # the polls, which a quick snippet may never see
    assert not groups_of(state)
    assert {record["status"] for record in runner.executions()} == {"success", "error"}


@pytest.mark.parametrize("backend", ["bubblewrap", "docker", "e2b"], indirect=True)
def test_ctrl_c_while_the_snippet_runs_removes_its_sandbox(backend, monkeypatch):
    class CtrlC(runner.Cancellation):
        """Pressed when the back end first asks whether to stop."""

        signal_number = property(lambda _: signal.default_int_handler(signal.SIGINT, None), lambda *_: None)

    with pytest.raises(KeyboardInterrupt):
        runner.execute("sleep 100", "shell", task_id="t", cancellation=CtrlC())
    assert [record["reason"] for record in runner.executions("t")] == ["it was cancelled"]


def test_more_interrupts_do_not_cut_the_teardown_short(state, monkeypatch):
    raised = [SystemExit(), KeyboardInterrupt(), GeneratorExit()]
    remove = BubblewrapSandbox.remove

    def interrupted(sandbox):
        if raised:
            raise raised.pop()
        return remove(sandbox)

    monkeypatch.setattr(BubblewrapSandbox, "remove", interrupted)
    with pytest.raises(KeyboardInterrupt):
        runner.execute("true", "shell")
    assert not list(state.glob("snippets/open/*"))
    assert not groups_of(state)


def test_a_file_whose_copy_is_interrupted_is_not_left_in_part(tmp_path, monkeypatch):
    def copy_half(source, destination):
        destination.write(source.read(2))
        raise KeyboardInterrupt

    monkeypatch.setattr(files.shutil, "copyfileobj", copy_half)
    with pytest.raises(KeyboardInterrupt):
        runner.execute("echo whole >file", "shell", out=tmp_path / "out")
    assert os.listdir(tmp_path / "out") == []
