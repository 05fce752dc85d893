"""`Runner`: submitting, finding, checking, preparing and cleaning."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import runner
from evals.aftermath import leftovers
from runner.features.demo.model import Shell, hand_off
from runner.process import wait_until

EDIT = (Shell("echo two > a.txt"), hand_off("a.txt"))
UNTIL_GO = Shell("touch ready; until [ -e go ]; do sleep 0.05; done; rm ready go")


def process_state():
    umask = os.umask(0)
    os.umask(umask)
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    return {"umask": umask, "handlers": handlers, "environment": dict(os.environ), "folder": Path.cwd()}


def test_a_task_goes_from_submit_to_apply_and_leaves_the_process_as_it_was(rig, library):
    before = process_state()
    seen_while_applying = []
    rig.model.script(*EDIT, Shell("echo leap > b.txt"), hand_off("a.txt", "b.txt"))  # one conversation, two runs
    run = library.submit("Fix it", verify=["grep -q two a.txt"], trusted=True)
    assert run.wait().outcome is runner.Outcome.VERIFIED
    assert library.get(run.id) == run.record
    assert "+two" in run.diff()
    assert run.report("markdown") == rig.runner("report", run.id, "--format", "markdown").out

    second = run.follow_up("Also leap years", trusted=True)
    assert second.wait().continued_from == run.id
    assert second.record.verify_commands == ["grep -q two a.txt"]
    assert [record.id for record in library.list()] == [second.id, run.id]

    def look(event):
        if event.kind == "opened":
            seen_while_applying.append(process_state())

    applied = second.apply(verify=True, trusted=True, on_event=look)
    assert applied.changed_files == ["a.txt", "b.txt"]
    assert library.get(applied.check_run).outcome is runner.Outcome.VERIFIED
    assert (rig.repo / "b.txt").read_text() == "leap\n"
    assert seen_while_applying == [before]

    assert "worktree" in [removal.kind for removal in library.clean(run.id).removed]
    assert run.record.worktree is None
    assert process_state() == before
    assert not list(leftovers(rig))


def test_threads_share_runners_and_runners_with_other_homes_do_not_meet(rig, library):
    other = runner.Runner(repo=rig.repo, home=rig.folder / "other-state")
    (rig.folder / "other-state").mkdir()
    (rig.folder / "other-state" / "config.toml").write_text('model = "the-other-one"\n')
    rig.model.script(*EDIT)

    def run(chosen):
        return chosen.submit("Do it", auth="lease", trusted=True).wait()

    with ThreadPoolExecutor(3) as pool:
        *ours, theirs = pool.map(run, [library, library, other])
    assert [record.outcome for record in (*ours, theirs)] == ["unverified"] * 3
    assert {record.id for record in library.list()} == {record.id for record in ours}
    assert other.list() == [theirs]
    assert theirs.model == "the-other-one"
    assert {record.model for record in ours} == {None}
    with pytest.raises(runner.UsageError, match="no run's id"):
        library.handle(theirs.id)


def test_a_run_outlives_its_caller_and_holds_none_of_its_files(rig, library):
    rig.model.script(UNTIL_GO, *EDIT)
    code = "import os, runner; print(runner.Runner().submit('Do it', trusted=True).id, flush=True); os.killpg(0, 9)"
    caller = rig.spawn("-c", code, program=(sys.executable, "-P"), start_new_session=True)
    run_id, _ = caller.communicate(timeout=90)  # it returns only once nobody holds the pipe
    assert caller.returncode == -signal.SIGKILL
    (rig.wait_for_file("ready").parent / "go").touch()
    assert library.handle(run_id.strip()).wait().outcome == "unverified"


def test_a_relative_repo_is_fixed_at_once_and_a_moved_one_is_followed(rig, library, monkeypatch):
    relative = runner.Runner(repo="repo", home="state")
    monkeypatch.chdir(rig.make_repo("elsewhere"))
    rig.model.script(*EDIT)
    record = relative.submit("Do it", trusted=True).wait()
    assert record.repo == str(rig.repo)
    assert runner.Runner(home=rig.state).list() == []
    assert runner.Runner(home=rig.state).list(everywhere=True) == [record]

    rig.repo = rig.repo.rename(rig.folder / "moved")
    run = runner.Runner(repo=rig.repo, home=rig.state).handle("last")
    assert run.record.repo == str(rig.repo)
    assert run.apply().changed_files == ["a.txt"]


@pytest.mark.promise(3)
def test_untrusted_code_gets_no_login_and_neither_does_its_follow_up(rig, library):
    with pytest.raises(runner.Refusal) as refused:
        library.submit("Do it")
    assert refused.value.code == "untrusted"
    assert library.list() == []

    rig.model.script(Shell("cat $CODEX_HOME/auth.json"), *EDIT)
    run = library.submit("Do it", untrusted=True, auth="broker")
    assert run.wait().outcome == "unverified"
    assert not run.record.trusted
    assert not [token for token in rig.tokens if token in "".join(rig.outputs)]
    assert rig.runner("trust").code == 0
    with pytest.raises(runner.Refusal):
        run.follow_up("More", auth="copy")


def test_check_and_prepare_return_their_records(rig, library):
    checked = library.check(verify=["grep -q two a.txt"])
    assert checked.outcome == "checks_failed"
    assert checked.auth.mode == "none"
    prepared = library.prepare(setup=["mkdir build; echo made > build/out"], trusted=True)
    assert prepared.exit_code == 0
    assert prepared.environment


@pytest.mark.promise(10)
def test_ctrl_c_stops_a_check_that_the_caller_has_no_handle_on(rig, library):
    code = "import runner; runner.Runner().check(verify=['touch begun; sleep 150'])"
    caller = rig.spawn("-c", code, program=(sys.executable, "-P"))
    assert wait_until(lambda: any(rig.state.glob("private/*/*/workspace/begun")), 90)
    caller.send_signal(signal.SIGINT)
    assert caller.wait(90) == -signal.SIGINT
    (record,) = library.list()
    assert record.state is runner.State.FINISHED
    assert record.outcome is runner.Outcome.CANCELLED


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda library: library.submit(" "), "empty"),
        (lambda library: library.submit("Do it", verfy=["true"]), "verify"),
        (lambda library: library.check(verify=["true"], model="any"), "`model` does not apply to check"),
        (lambda library: library.clean(older_than="soon"), "older_than"),
        (lambda library: library.clean(""), "no run's id"),
        (lambda library: library.recover(abandon=True), "one run"),
        (lambda library: runner.Runner(repo="missing"), "not a folder"),
    ],
)
def test_a_wrong_argument_is_named_and_starts_nothing(rig, library, call, words):
    with pytest.raises(runner.UsageError, match=words):
        call(library)
    assert not rig.records()


def test_importing_the_package_loads_none_of_the_library(rig):
    code = "import sys, runner; print([name for name in sys.modules if name.startswith(('runner.', 'pydantic'))])"
    assert rig.run(sys.executable, "-P", "-c", code).out == "[]\n"
