"""`delegate` and the read-only commands run unprompted, with arguments and a folder that a model chose."""

import codecs
import os
import shutil

import pytest

from evals.command_line import commands
from runner.errors import RunnerError
from runner.features.demo.model import Shell, hand_off
from runner.features.skill import rule


def refusal(plan, *arguments, **options):
    with pytest.raises(RunnerError) as raised:
        plan(*arguments, **options)
    return raised.value


def test_the_rule_grants_no_option_that_has_not_been_reviewed():
    """A model gets every option of these. Before adding one here, make sure that it writes, runs and grants nothing."""
    granted = {name: {max(p.opts, key=len) for p in commands()[name].params} - {"--json"} for name in rule.ALLOWED}
    assert granted == {
        "delegate": {"task", "--task-file", "--base", "--include-dirty", "--verify", "--auth", "--continue"},
        "ls": {"--all", "--limit", "--outcome", "--watch"},
        "show": {"run"},
        "logs": {"run", "--follow", "--full", "--raw"},
        "wait": {"run", "--timeout"},
        "diff": {"run", "--stat", "--raw"},
        "diagnose": {"run"},
        "auth status": set(),
    }


def test_uncommitted_work_is_delegated_and_the_read_only_commands_change_nothing(rig):
    rig.commit({"runner.toml": 'verify = ["test -f a.txt"]\n'})
    (rig.repo / "src/task.md").write_text("Finish the draft")
    rig.runner("trust")
    rig.model.script(Shell("cp task.md done.md"), hand_off("src/done.md"), when="Finish the draft")
    arguments = ("--task-file", "task.md", "--include-dirty", "--verify", "test -s src/done.md", "--json")
    started = rig.runner("delegate", *arguments, cwd=rig.repo / "src").json
    record = rig.runner("wait", started["id"], "--json").json
    assert record["outcome"] == "verified", record["reason"]
    assert [check["command"] for check in record["checks"]] == ["test -f a.txt", "test -s src/done.md"]

    def everything():
        paths = [path for path in rig.folder.rglob("*") if path != rig.folder / "tmp"]
        return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in paths}

    planted = plant_repository(rig)
    before = everything()
    for command in rule.READ_ONLY:
        done = rig.runner(*command.split(), *[record["id"]] * (command not in ("ls", "auth status")), cwd=planted)
        assert done.code == 0, done
        assert not any(token in done.out + done.err for token in rig.tokens)
    assert everything() == before


def plant_repository(rig):
    """One whose `git status` runs a command, as a model could make in /tmp."""
    planted = rig.make_repo("planted", {".gitattributes": "* filter=x\n", "file": "one\n"})
    rig.git("config", "filter.x.clean", f"touch {rig.folder}/escaped; cat", cwd=planted)
    (planted / "file").write_text("two\n")
    return planted


@pytest.mark.promise(3)
def test_a_planted_repository_is_refused_before_its_config_can_run_anything(rig, plan):
    planted = plant_repository(rig)
    error = refusal(plan, cwd=planted)
    assert error.code == "untrusted"
    assert error.fix == "ask the user, who can run: runner trust"
    assert not (rig.folder / "escaped").exists()
    rig.git("status", cwd=planted)
    assert (rig.folder / "escaped").exists()


def test_a_terminal_is_not_asked_for_trust(rig):
    ours, theirs = os.openpty()
    os.write(ours, b"y\n")
    assert rig.spawn("delegate", "Do it", stdin=theirs, stderr=theirs).wait(60) == 3
    assert not rig.state.exists()
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("way", ["file", "link", "commondir", "another worktree's"])
def test_a_folder_cannot_borrow_a_trusted_repositorys_name(rig, plan, way):
    folder = rig.folder / "borrower"
    real = rig.repo / ".git"
    folder.mkdir()
    if way == "link":
        (folder / ".git").symlink_to(real)
    elif way == "commondir":
        (folder / ".git").mkdir()
        shutil.copy(real / "HEAD", folder / ".git")
        (folder / ".git/commondir").write_text(f"{real}\n")
        (folder / ".git/gitdir").write_text(f"{folder}/.git\n")
    else:
        rig.git("worktree", "add", "-q", rig.folder / "linked")
        (folder / ".git").write_text(f"gitdir: {real if way == 'file' else real / 'worktrees/linked'}\n")
    assert refusal(plan, cwd=folder).code == "not_a_checkout"


def test_a_linked_worktree_and_a_submodule_are_checkouts(rig, plan, trust):
    rig.git("worktree", "add", "-q", rig.folder / "linked")
    assert plan(cwd=rig.folder / "linked").source.root == rig.folder / "linked"
    rig.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", rig.make_repo("library"), "library")
    trust(rig.repo / "library")
    assert plan(cwd=rig.repo / "library").source.root == rig.repo / "library"


@pytest.mark.promise(2)
def test_reach_comes_from_the_runner_toml_that_was_trusted(rig, plan, trust):
    (rig.folder / "specs").mkdir()
    (rig.repo / "runner.toml").write_text('ro = ["../specs"]\nallow_host = ["example.com"]\n')
    assert refusal(plan).code == "trust_lapsed"
    trust()
    planned = plan()
    assert [m.source for m in planned.mounts] == [rig.folder / "specs"]
    assert planned.settings.allow_host == ["example.com"]


def test_a_runner_toml_that_is_swapped_between_two_reads_gains_nothing(rig, plan, monkeypatch):
    from runner.config import layers

    read = layers._read_file
    for widened_read in range(4):
        reads = iter(range(100))

        def swapped(path, reads=reads, widened_read=widened_read):
            widened = path.name == "runner.toml" and next(reads) == widened_read
            return {"allow_host": ["example.com"]} if widened else read(path)

        monkeypatch.setattr(layers, "_read_file", swapped)
        try:
            assert plan().settings.allow_host == []
        except RunnerError as error:
            assert error.code == "trust_lapsed"


@pytest.mark.parametrize(
    "setting", ['ro = ["src"]', 'skill = ["./src"]', 'instructions = ["a.txt"]', 'codex = "./tools/codex"']
)
def test_a_trusted_name_for_a_path_in_the_checkout_is_not_enough(rig, plan, trust, setting):
    (rig.repo / "runner.toml").write_text(setting)
    trust()
    assert refusal(plan).code == "replaceable_path"


def test_an_included_file_cannot_be_swapped_for_a_link_to_another(rig, plan, trust):
    rig.commit({".gitignore": ".env\n", ".worktreeinclude": ".env\n"})
    trust()
    (rig.repo / ".env").write_text("MODE=test\n")
    assert list(plan().source.included) == [".env"]
    (rig.repo / ".env").unlink()
    (rig.repo / ".env").symlink_to(rig.home / ".gitconfig")
    assert refusal(plan).code == "replaceable_path"


@pytest.mark.promise(3)
@pytest.mark.parametrize("auth", ["copy", "broker", "none"])
def test_a_strangers_base_is_refused_without_a_hint_to_trust_it(rig, plan, monkeypatch, auth):
    monkeypatch.setenv("RUNNER_AUTH", auth)
    commit = rig.git("commit-tree", "-p", "HEAD", "-m", "A stranger's", "HEAD^{tree}")
    rig.git("update-ref", "refs/pull/7/head", commit)
    for base in ("refs/pull/7/head", commit):
        error = refusal(plan, base=base)
        assert error.code == "untrusted_base"
        assert "--trusted" not in error.fix


@pytest.mark.promise(3)
def test_an_untrusted_run_does_not_make_a_strangers_code_the_users_own(rig, plan):
    commit = rig.git("commit-tree", "-p", "HEAD", "-m", "A stranger's", "HEAD^{tree}")
    rig.git("update-ref", "refs/pull/7/head", commit)
    rig.model.script(Shell("echo two >a.txt"), hand_off("a.txt"))
    record = rig.runner("start", "Fix it", "--base", commit, "--untrusted", "--auth", "broker", "--json").json
    for base in (record["branch"], record["result_commit"], commit):
        assert refusal(plan, base=base).code == "untrusted_base"


def test_no_check_comes_from_a_strangers_checkout(rig, plan):
    rig.git("switch", "-q", "--detach")
    rig.git("update-ref", "refs/pull/7/head", rig.commit({"runner.toml": 'verify = ["theirs"]\n'}))
    assert plan(base="main", checks=["ours"]).settings.verify == ["ours"]


def test_a_task_file_is_a_regular_file_in_the_repository(rig, plan):
    (rig.folder / "private.txt").write_text("not for the guest")
    (rig.repo / "link").symlink_to(rig.folder / "private.txt")
    (rig.repo / "up").symlink_to(rig.folder)
    os.mkfifo(rig.repo / "pipe")
    causes = {
        "outside": ["-", "../private.txt", str(rig.folder / "private.txt"), "/dev/stdin", "."],
        "through a link": ["link", "up/private.txt"],
        "git's own": [".git/config", "src/../.git/HEAD"],
        "Not a regular file": ["pipe", "src"],
        "No such file": ["missing", "~/.codex/auth.json"],
    }
    for cause, names in causes.items():
        for name in names:
            error = refusal(plan, None, task_file=name)
            assert error.code == "bad_task_file", error
            assert cause in error.message, error
    assert refusal(plan, "Do it", task_file="a.txt").code == "two_tasks"
    assert refusal(plan, " ").code == "empty_task"

    (rig.repo / "task.md").write_bytes(codecs.BOM_UTF16_LE + "Café\r\nnext\r\n".encode("utf-16-le"))
    assert plan(None, cwd=rig.repo / "src", task_file="../task.md").task == "Café\nnext"
    assert plan(None, task_file=str(rig.repo / "a.txt")).task == "one"
