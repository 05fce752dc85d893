"""`runner pr`, with bare remotes, and the real `gh` against a double of the API."""

import os
import pty
import shutil
import signal

import pytest

from runner.features.demo.model import Shell, hand_off
from runner.store.home import Home
from runner.store.records import read_record
from runner.store.taken import Taken, read_taken
from tests.review.forge import Forge
from tests.review.test_apply_filters import CIPHERTEXT, POINTER, SECRET, agents_result, needs

LOUD = "Fixes #12, cc @octocat, see https://example.com/x [skip ci]"
QUIET = "Fixes [#]12, cc [@]octocat, see https[:]//example.com/x (skip ci)"


@pytest.fixture
def forge(desk):
    needs("gh")
    with Forge(desk.rig) as forge:
        forge.add_remote("origin", "team/app")
        yield forge


def pr(forge, run_id, *flags, env=None):
    return forge.rig.runner("pr", run_id, "--json", *flags, env=forge.env | (env or {}))


def published(forge, run_id, *flags, **options):
    done = pr(forge, run_id, "--yes", *flags, **options)
    assert done.code == 0, done
    return done.json


def refused(forge, run_id, *flags, **options):
    before = forge.git("for-each-ref"), len(forge.writes)
    done = pr(forge, run_id, "--yes", *flags, **options)
    assert (forge.git("for-each-ref"), len(forge.writes)) == before, done
    assert done.code != 0, done
    return done.json["error"]


def follow_up(desk, earlier, script, **fields):
    """A run that continues ``earlier``. With `base_commit`, its script merges as `--onto` does."""
    stored = read_record(Home(desk.rig.state).run(earlier))
    fields = {"base_commit": stored["base_commit"], "continued_from": earlier, "first_task": "Spell"} | fields
    return desk.result(script, stored["result_commit"], **fields)


def subjects(forge, branch, project="team/app"):
    return forge.git("log", "--reverse", "--format=%s", f"main..{branch}", project=project).split("\n")


@pytest.mark.promise(1)
def test_it_lists_what_the_remote_lacks_and_publishes_it_without_touching_the_checkout(desk, forge):
    desk.sh("echo mine > mine.txt; c 'Not pushed yet'; git tag -am Private private; git config push.followTags true")
    summary = f"{LOUD}\n```\n<img src=x>"
    script = f"echo new > new.txt; c '{LOUD}'; echo '{{}}' > package.json; c Package"
    flagged = [{"path": "package.json", "kind": "runs_on_host", "reason": "a build runs it"}]
    run_id = desk.result(script, title=LOUD, summary=summary, flagged_files=flagged)
    desk.sh("rm mine.txt; mkdir mine.txt; touch mine.txt/x later.txt; c Later")
    desk.sh("echo edit >> b.txt; git add b.txt; echo loose > new.txt")
    desk.script(".git/hooks/pre-commit", f"git add -A; git diff --cached --name-only >> {desk.ran}")
    desk.script(".git/hooks/pre-push", f"echo $1 $(cut -d' ' -f2) $(cat new.txt mine.txt) *.txt >> {desk.ran}")
    before = desk.state()

    dry = desk.rig.runner("pr", run_id, "--dry-run", env=forge.env)
    assert "Not pushed yet" in dry.out, dry
    assert "Later" not in dry.out
    assert pr(forge, run_id).json["error"]["code"] == "declined"
    assert (desk.state(), forge.branches(), forge.writes, desk.what_ran()) == (before, ["main"], [], [])

    opened = published(forge, run_id, "--draft")

    branch = opened["branch"]
    tip = forge.git("rev-parse", branch)
    assert forge.branches() == ["main", branch]
    assert subjects(forge, branch) == ["Not pushed yet", QUIET, "Package"]
    assert [commit["id"] for commit in opened["commits"]] == forge.git("rev-list", "--reverse", f"main..{tip}").split()
    assert desk.what_ran() == f"new.txt package.json origin {tip} new mine a.txt b.txt mine.txt new.txt".split()
    [pull] = forge.pulls
    assert (pull["title"], pull["draft"], pull["base"]["ref"]) == (QUIET, True, "main")
    assert f"````text\n{QUIET}\n```\n<img src=x>\n````" in pull["body"]
    assert "ended as verified" in pull["body"]
    assert "passed `test -e $HOME/made && sh check.sh`" in pull["body"]
    assert "`package.json`: a build runs it" in pull["body"]
    assert read_taken(Home(desk.rig.state).run(run_id)) == [Taken("pr", run_id, tip, branch, pull["html_url"])]
    assert desk.git("rev-parse", branch) == tip
    desk.git("branch", "-D", "--", branch)
    desk.git("branch", "-Dr", f"origin/{branch}")
    assert desk.state() == before
    assert list(desk.rig.state.glob("cache/pull-requests/*")) == []


def test_follow_ups_update_one_pull_request_and_keep_what_people_wrote(desk, forge):
    first = desk.result("echo one > new.txt; c One", title="Add one")
    branch = published(forge, first)["branch"]
    [pull] = forge.pulls
    pull["body"] = f"Closes #7\n{pull['body']}\nMy note"
    old_tip = forge.git("rev-parse", branch)

    second = follow_up(desk, first, "echo two >> new.txt; c Two", title="Add two", summary="The whole work")
    updated = published(forge, second)
    assert (updated["status"], updated["forced"], pull["title"]) == ("updated", False, "Add two")
    assert forge.git("rev-parse", f"{branch}^") == old_tip
    assert pull["body"] == f"Closes #7\n{updated['body']}\nMy note"
    assert "The whole work" in pull["body"]
    assert refused(forge, first)["code"] == "other_run_pushed"

    # A colleague's change to CI comes in with --onto, and is not the agent's.
    main = desk.sh("mkdir .ci; echo x > .ci/run; c Colleague; git push -q origin main")
    third = follow_up(desk, second, "git merge -q main", base_commit=main, title="Add both")
    pull["title"] = "A person's title"
    assert published(forge, third)["forced"]
    assert subjects(forge, branch) == ["Add both"]
    assert forge.git("rev-parse", f"{branch}^") == main
    assert forge.git("show", f"{branch}:new.txt") == "one\ntwo"
    assert desk.git("rev-parse", branch) == forge.git("rev-parse", branch)
    assert (len(forge.pulls), pull["title"]) == (1, "A person's title")
    assert desk.apply(third).json["warnings"] == []
    assert desk.log(since=main) == ["Add both"]

    theirs = desk.sh(f"git switch -q --detach {branch}; echo x > x; c Suggestion; git push -q origin HEAD:{branch}")
    fourth = follow_up(desk, third, "echo three >> new.txt; c Three")
    error = refused(forge, fourth)
    assert error["code"] == "branch_moved"
    assert f"runner continue {fourth} --onto origin/{branch}" in error["fix"]
    fifth = follow_up(desk, fourth, f"git merge -q -X ours {theirs}", base_commit=theirs, title="Add three")
    assert not published(forge, fifth)["forced"]
    assert subjects(forge, branch) == ["Add both", "Suggestion", "Add three"]

    # As `--onto main` leaves it: with only what came after their commit.
    sixth = follow_up(desk, fifth, f"git read-tree -u --reset {main}; echo three > new.txt; c Moved", base_commit=main)
    assert f"drop what origin/{branch} has up to {theirs[:10]}" in refused(forge, sixth)["message"]


def test_work_that_was_brought_onto_the_branch_and_off_again_does_not_replace_it(desk, forge):
    first = desk.result("echo one > new.txt; c One")
    tip = forge.git("rev-parse", published(forge, first)["branch"])
    on_branch = desk.result("touch x; c X", tip, base_commit=tip, continued_from=first)
    main = desk.sh("touch later; c Later")
    off_again = desk.result("touch x; c X", base_commit=main, continued_from=on_branch)
    assert refused(forge, off_again)["code"] == "branch_moved"


def test_a_closed_or_merged_pull_request_is_left_alone(desk, forge):
    first = desk.result("echo one > new.txt; c One")
    branch = published(forge, first)["branch"]
    second = follow_up(desk, first, "echo two >> new.txt; c Two")
    forge.pulls[0]["state"] = "closed"
    assert refused(forge, second)["code"] == "pr_closed"
    forge.pulls[0]["merged_at"] = "2025-01-01T00:00:00Z"
    assert refused(forge, second)["code"] == "pr_merged"
    assert refused(forge, second, env={"GH_TOKEN": "expired"})["code"] == "gh_failed"

    forge.on_create = lambda: (502, {"message": "Try later"})
    assert pr(forge, second, "--new", "--yes").json["error"]["code"] == "gh_failed"
    forge.on_create = None
    another = published(forge, second, "--new")
    assert len(forge.branches()) == 3
    assert another["url"] == forge.pulls[1]["html_url"]
    assert (subjects(forge, branch), subjects(forge, another["branch"])) == (["One"], ["One", "Two"])


def test_a_fork_takes_the_branch_and_upstream_the_pull_request(desk, forge):
    forge.add_remote("mine", "me/app")
    desk.sh("git switch -qc release; echo fix > b.txt; c Release; git push -qu origin release")
    run_id = desk.result("echo new > new.txt; c New", "release", base_commit=desk.git("rev-parse", "release"))
    desk.sh("git switch -q release; git config remote.pushDefault mine")
    opened = published(forge, run_id, "--branch", "my/work")
    assert (forge.branches(), forge.branches("me/app")) == (["main", "release"], ["main", "my/work"])
    assert opened["url"].endswith("/team/app/pull/1")
    assert (forge.pulls[0]["head"]["label"], forge.pulls[0]["base"]["ref"]) == ("me:my/work", "release")
    assert opened["warnings"] == ["mine also gets 1 commit of origin/release"]
    assert refused(forge, run_id, "--remote", "origin")["code"] == "bad_option"


@pytest.mark.parametrize("moment", ["as the push arrives", "as it is opened"])
def test_after_a_kill_the_same_command_finishes_it(desk, forge, moment):
    run_id = desk.result("echo new > new.txt; c New")
    pid_file = desk.rig.folder / "pid"
    hook = forge.folder / "team/app/hooks/post-receive"
    if moment == "as the push arrives":
        desk.script(hook, f"kill -9 $(cat {pid_file})")
    else:
        forge.on_create = lambda: os.kill(child.pid, signal.SIGKILL)
    child = desk.rig.spawn("pr", run_id, "--yes", env=forge.env)
    pid_file.write_text(str(child.pid))
    assert child.wait(90) == -signal.SIGKILL
    forge.on_create = None
    hook.unlink(missing_ok=True)
    [_, branch] = forge.branches()
    tip = forge.git("rev-parse", branch)
    draft = desk.rig.state / "runs" / run_id / ".taken.json.tmp"  # what a kill at another moment leaves
    draft.write_text("[")

    finished = published(forge, run_id)
    assert not draft.exists()
    assert (finished["commits"], forge.branches()) == ([], ["main", branch])
    assert [pull["html_url"] for pull in forge.pulls] == [finished["url"]]
    assert desk.git("rev-parse", branch) == forge.git("rev-parse", branch) == tip


def test_a_failing_hook_a_rival_push_and_a_refusal_by_github_can_each_be_tried_again(desk, forge):
    run_id = desk.result("echo new > new.txt; c New")
    desk.script(".git/hooks/pre-push", "exit 1")
    assert "pre-push hook failed" in refused(forge, run_id)["message"]

    desk.script(".git/hooks/pre-push", f"git -C {forge.folder}/team/app branch work main")
    assert pr(forge, run_id, "--yes", "--branch", "work").json["error"]["code"] == "branch_moved"
    assert forge.git("rev-parse", "work") == desk.base

    forge.on_create = lambda: (422, {"message": "Validation Failed", "errors": [{"message": "No drafts here"}]})
    error = pr(forge, run_id, "--yes", "--no-hooks", "--draft", "-m", "Mine, for #3").json["error"]
    assert "is pushed" in error["message"]
    assert "No drafts here" in error["message"]
    forge.on_create = None
    assert subjects(forge, published(forge, run_id)["branch"]) == ["Mine, for #3"]


def test_failed_untrusted_and_ci_changing_results_each_need_their_flag(desk, forge):
    desk.script("tools/gate.sh", f"echo gate >> {desk.ran}")
    desk.sh("c Gate; git push -q origin main")
    script = "mkdir -p .github/workflows; echo x > .github/workflows/x.yml; echo : >> tools/gate.sh; c CI"
    run_id = desk.result(script, trusted=False, outcome="checks_failed", exit_code=1)
    desk.script(".git/hooks/pre-push", "tools/gate.sh")
    flags = []
    for code in ("result_failed", "untrusted_result", "ci_changed"):
        error = refused(forge, run_id, *flags)
        assert error["code"] == code
        flags.append(error["fix"].split()[-1])
    opened = published(forge, run_id, *flags)
    assert (opened["skipped_hooks"], desk.what_ran()) == (["pre-push"], [])
    assert "**checks_failed**" in opened["body"]
    assert desk.git("log", "-g", "--format=%gs", opened["branch"]).startswith("runner: untrusted result")

    # The changed script is on the branch now, and no more read than before.
    more = follow_up(desk, run_id, "echo more > b.txt; c More")
    assert (published(forge, more)["skipped_hooks"], desk.what_ran()) == (["pre-push"], [])
    assert "continues was untrusted" in forge.pulls[0]["body"]


def test_untrusted_work_needs_its_flag_behind_a_trusted_run_too(desk, forge):
    untrusted = desk.result("echo new > new.txt; c New", trusted=False)
    tip = read_record(Home(desk.rig.state).run(untrusted))["result_commit"]
    for run_id in (follow_up(desk, untrusted, "touch x; c X"), desk.result("touch y; c Y", tip, base_commit=tip)):
        assert f"run {untrusted} was untrusted" in refused(forge, run_id)["message"]


def test_uncommitted_work_is_never_published(desk, forge):
    desk.sh("echo private > draft.txt")
    record = desk.rig.start(Shell("echo new > new.txt"), hand_off("new.txt"), args=("--include-dirty",))
    desk.sh("rm draft.txt")
    branch = published(forge, record["id"])["branch"]
    assert forge.git("log", "--format=", "--name-only", f"main..{branch}") == "new.txt"
    assert "uncommitted work" in forge.pulls[0]["body"]

    editing = follow_up(desk, record["id"], "echo more >> draft.txt; c Edit", base_is_snapshot=True)
    on_top = desk.result("echo x > x; c X", record["branch"], base_commit=record["result_commit"])
    desk.rig.conversation.steps += [hand_off()]
    kept = desk.rig.runner("continue", editing, "--onto", "main", "Keep it", "--trusted", "--json").json["id"]
    for run_id in (editing, on_top, kept):
        assert refused(forge, run_id)["code"] == "uncommitted_work"

    desk.sh("echo later > later.txt; c Later; git push -q origin main")
    moved = desk.rig.runner("continue", record["id"], "--onto", "main", "--trusted", "--json").json
    assert published(forge, moved["id"])["forced"]
    assert "private" not in forge.git("log", "--patch", "--all")


def test_secrets_are_pushed_encrypted_and_lfs_content_arrives_without_its_hook(desk, forge):
    needs("git-crypt")
    needs("git-lfs")
    desk.sh(f"""git-crypt init; git lfs install --local; git remote set-url origin {forge.folder.as_uri()}/team/app
        echo 'vault/** filter=git-crypt' > .gitattributes; git lfs track '*.bin'; c Filters""")
    flagged = [{"path": "vault/a", "kind": "filtered", "reason": "it is under a filter"}]
    script = f"mkdir vault; echo {SECRET} > vault/a; seq 999 > big.bin; c Add"
    first, raw = agents_result(desk, script, flagged_files=flagged)
    second, _ = agents_result(desk, f"echo {SECRET} >> vault/a; seq 9 > big.bin; c More", raw, continued_from=first)
    on_top, _ = agents_result(desk, "echo x > x; c X", raw, base_commit=raw)

    desk.git("switch", "-q", "--detach", desk.base)
    assert "big.bin, vault/a" in refused(forge, first)["message"]
    desk.git("switch", "-q", "main")
    branch = published(forge, first, "--no-hooks")["branch"]
    assert len(list(forge.folder.glob("team/app/lfs/objects/*/*/*"))) == 1
    assert published(forge, second)["branch"] == branch
    assert len(list(forge.folder.glob("team/app/lfs/objects/*/*/*"))) == 2
    assert forge.git("show", f"{branch}:vault/a").startswith(CIPHERTEXT)
    assert forge.git("show", f"{branch}:big.bin").startswith(POINTER)
    assert SECRET not in forge.git("cat-file", "--batch", "--batch-all-objects")
    assert refused(forge, on_top)["code"] == "filter_skipped"


def test_a_secret_in_the_middle_of_another_runs_branch_is_not_pushed(desk, forge):
    desk.sh("echo 'vault/** filter=crypt' > .gitattributes; c Filters")
    _, raw = agents_result(desk, f"mkdir vault; echo {SECRET} > vault/a; c Add; rm vault/a; c Remove; touch y; c Y")
    middle = desk.git("rev-parse", f"{raw}^")
    on_top = desk.result("echo x > x; c X", middle, base_commit=middle)
    assert "unfiltered: vault/a" in refused(forge, on_top)["message"]


def test_a_filters_script_that_came_with_the_base_does_not_run(desk, forge):
    desk.script("tools/filter.sh", "cat")
    desk.sh("echo '*.dat filter=own' > .gitattributes; c Filter; git push -q origin main")
    theirs = desk.sh(f"git switch -qc theirs; echo 'echo ran >> {desk.ran}' >> tools/filter.sh; touch z.dat; c Theirs")
    run_id = desk.result("echo new > new.txt; c New", theirs, base_commit=theirs)
    desk.git("config", "filter.own.smudge", "tools/filter.sh")
    desk.script(".git/hooks/pre-commit", "true")
    warnings = published(forge, run_id)["warnings"]
    assert desk.what_ran() == []
    assert "tools/filter.sh" in warnings[-1]


def test_it_asks_on_a_terminal_and_without_gh_says_what_to_do_by_hand(desk, forge, tmp_path):
    for name in ("git", "env", "sh"):
        (tmp_path / name).symlink_to(shutil.which(name))
    run_id = desk.result("echo new > new.txt; c New", title="Add new")
    for answer, code, branches in (("n", 1, 1), ("y", 0, 2)):
        ours, theirs = pty.openpty()
        child = desk.rig.spawn("pr", run_id, stdin=theirs, stderr=theirs, env=forge.env | {"PATH": str(tmp_path)})
        os.write(ours, f"{answer}\n".encode())
        said, _ = child.communicate(timeout=90)
        assert (child.returncode, len(forge.branches())) == (code, branches)
        os.close(ours)
        os.close(theirs)
    assert f"https://github.localhost/team/app/compare/main...{forge.branches()[1]}?expand=1" in said
    body_file = desk.rig.state / "runs" / run_id / "pull-request.md"
    assert str(body_file) in said
    assert "What and why" in body_file.read_text()
    assert read_taken(Home(desk.rig.state).run(run_id))[0].url is None
