"""What `runner apply` commits, and what it refuses."""

import pytest

from runner.features.demo.model import Shell, hand_off
from runner.store.home import Home
from runner.store.taken import Taken, read_taken
from tests.review.desk import LINES


def test_each_commit_is_made_again_with_the_users_identity_hooks_and_signature(desk):
    moved_on = desk.sh(
        "sed -i 's/^line 19$/nineteen/' a.txt; c 'Move on'; echo mine >> b.txt; touch -d 2001-01-01 a.txt"
    )
    desk.script(".git/hooks/pre-commit", f"git diff --cached --name-only >> {desk.ran}; printf 'hook\\033[2J\\n'")
    desk.script(".git/signer", r"cat >/dev/null; printf '\n[GNUPG:] SIG_CREATED ' >&2; echo MADE-UP-SIGNATURE")
    desk.sh("git config commit.gpgSign true; git config gpg.program $PWD/.git/signer")

    done = desk.apply(desk.run["id"], cwd=desk.repo / "sub", env={"GIT_AUTHOR_NAME": "Typed", "GIT_DIR": "/absent"})

    assert done.code == 0, done
    assert desk.log("%s|%an|%cn", since=moved_on) == ["Spell two|Typed|Test User", "Spell|Typed|Test User"]
    assert done.json["commits"] == desk.log("%H", since=moved_on)
    for commit in done.json["commits"]:
        text = desk.git("cat-file", "commit", commit)
        assert "gpgsig MADE-UP-SIGNATURE" in text
        assert text.count(f"Sandboxed-Run: {desk.run['id']}") == 1
    assert desk.what_ran() == ["a.txt", "new.txt"]
    assert done.json["changed_files"] == ["a.txt", "new.txt"]
    assert "hook\\x1b[2J" in done.err
    assert (desk.repo / "a.txt").read_text() == LINES.replace("line 2\n", "two\n").replace("line 19", "nineteen")
    assert desk.git("status", "--porcelain") == "M b.txt"

    again = desk.rig.runner("apply", desk.run["id"])
    assert again.code == 0, again
    assert again.out.startswith("already applied:")
    assert desk.log() == ["Move on", "Spell two", "Spell"]


def test_squash_makes_one_commit_and_the_undo_that_it_prints_works(desk):
    desk.script(".git/hooks/pre-commit", "exit 1")
    before = desk.state()
    done = desk.rig.runner("apply", desk.run["id"], "--squash", "--no-hooks")
    assert done.out.startswith("applied: 1 commit on main"), done
    assert desk.log("%B") == ["Spell", "", "Done, as scripted.", "", f"Sandboxed-Run: {desk.run['id']}"]
    desk.sh(next(line for line in done.out.splitlines() if "undo" in line).replace("undo", ""))
    assert desk.state() == before


@pytest.mark.promise(1)
def test_two_results_that_touch_one_line_conflict_outside_the_checkout(desk):
    other = desk.result("sed -i 's/^line 2$/deux/' a.txt; mkdir new.txt; echo x > new.txt/x; echo c > b.txt; c French")
    desk.sh("echo later > later.txt; c 'Move on'")
    assert desk.apply(desk.run["id"], "-m", "fix: spell two").code == 0
    assert desk.log() == ["Move on", "fix: spell two"]
    git_files = {path: path.read_bytes() for path in (desk.repo / ".git").rglob("*") if path.is_file()}

    done = desk.apply(other)

    assert {path: path.read_bytes() for path in (desk.repo / ".git").rglob("*") if path.is_file()} == git_files
    assert done.code == 1
    assert done.json["error"]["code"] == "conflict"
    assert done.json["error"]["files"] == ["a.txt", "new.txt"]
    assert "a.txt, new.txt" in done.err
    assert done.json["error"]["fix"].startswith(f"runner continue {other} --onto main,")
    assert read_taken(Home(desk.rig.state).run(other)) == []
    assert desk.git("status", "--porcelain") == ""
    assert desk.leftovers() == []


def test_renames_union_merges_and_a_conflict_that_a_later_commit_undoes(desk):
    desk.sh("echo 'b.txt merge=union' > .gitattributes; c Attributes")
    run_id = desk.result(
        "sed -i 's/^line 2$/oops/' a.txt; c One; sed -i 's/oops/line 2/; s/line 20/end/' a.txt; c Two\n"
        "echo theirs >> b.txt; echo x > \"$(printf -- '-odd\\n*name')\"; c Three"
    )
    desk.sh("sed -i 's/^line 2$/two/' a.txt; git mv a.txt moved.txt; echo ours >> b.txt; c Ours")
    done = desk.apply(run_id)
    assert desk.log() == ["Attributes", "Ours", "Two", "Three"], done
    assert done.json["changed_files"] == ["-odd\n*name", "b.txt", "moved.txt"]
    assert (desk.repo / "b.txt").read_text() == "b\nours\ntheirs\n"
    assert (desk.repo / "moved.txt").read_text() == LINES.replace("line 2\n", "two\n").replace("line 20", "end")


def test_a_rewritten_base_gives_one_commit(desk):
    run_id = desk.result("echo amended > b.txt; git commit -qam Amended --amend")
    done = desk.apply(run_id)
    assert desk.log() == ["Spell"]
    assert done.json["changed_files"] == ["b.txt"]


def test_a_continued_run_adds_only_what_follows_the_run_applied_before(desk):
    first = desk.run
    second = desk.result("sed -i s/two/TWO/ a.txt; c Shout", first["result_commit"], continued_from=first["id"])
    assert desk.apply(first["id"], "--squash").code == 0
    assert desk.apply(second).code == 0
    assert desk.log() == ["Spell", "Shout"]
    for run_id in (first["id"], second):
        assert Taken("apply", second, desk.git("rev-parse", "HEAD"), "main") in read_taken(
            Home(desk.rig.state).run(run_id)
        )


def test_a_file_that_is_only_intended_to_add_is_no_obstacle_unless_the_result_writes_it(desk):
    desk.script(".git/hooks/pre-commit", "git add -A")
    desk.sh("echo draft > draft.txt; echo mine > new.txt; git add -N draft.txt new.txt")
    assert "new.txt" in desk.refused(desk.run["id"])["message"]

    desk.sh("git rm -qf new.txt")
    done = desk.apply(desk.run["id"])
    assert done.json["changed_files"] == ["a.txt", "new.txt"]
    assert desk.rig.run("git", "status", "--porcelain").out == " A draft.txt\n"
    desk.git("reset", "--keep", done.json["previous_commit"])
    assert (desk.repo / "draft.txt").read_text() == "draft\n"


def test_after_include_dirty_only_what_follows_the_snapshot_is_taken(desk):
    desk.sh("echo mine >> b.txt; echo draft > draft.txt")
    record = desk.rig.start(Shell("echo more >> draft.txt"), hand_off("draft.txt"), args=("--include-dirty",))
    error = desk.refused(record["id"])
    assert error["code"] == "uncommitted_changes"
    assert "draft.txt" in error["message"]

    desk.sh("git add draft.txt; git commit -qm Draft")
    done = desk.apply(record["id"])
    assert done.json["changed_files"] == ["draft.txt"]
    assert any("unverified" in warning for warning in done.json["warnings"])
    assert desk.git("show", "HEAD:b.txt") == "b"
    assert desk.git("status", "--porcelain") == "M b.txt"


def test_verify_runs_the_runs_own_set_up_and_checks_on_the_merged_tree(desk):
    desk.sh("touch forbidden; c 'Break the check'")
    error = desk.refused(desk.run["id"], "--verify")
    assert error["code"] == "checks_failed", error
    assert error["exit"] == 1
    assert desk.rig.runner("show", "last", "--json").json["id"] != error["check_run"]

    desk.sh("git rm -q forbidden; echo later > later.txt; c Mend")
    done = desk.apply(desk.run["id"], "--verify")
    assert done.code == 0, done
    checked = desk.rig.runner("show", done.json["check_run"], "--json").json
    assert checked["outcome"] == "verified"
    assert checked["attempts"] == []
    assert desk.git("rev-parse", f"{checked['base_commit']}^{{tree}}") == desk.git("rev-parse", "HEAD^{tree}")
    assert desk.refused(checked["id"])["code"] == "no_result"
    assert desk.rig.runner("report", checked["id"]).out.startswith("verified:")


def test_verify_takes_settings_of_its_own(desk):
    error = desk.refused(desk.run["id"], "--verify", "--setup", "exit 7")
    assert "exited with 7" in error["message"]
    assert desk.refused(desk.run["id"], "--setup", "exit 7")["code"] == "bad_option"


@pytest.mark.promise(2)
def test_verify_gives_an_untrusted_result_none_of_the_users_variables(desk):
    run_id = desk.result("echo x > x; c X", trusted=False, verify_commands=['test -z "$PRIVATE"'], verify_folder=".")
    (desk.repo / "runner.toml").write_text('env = ["PRIVATE=mine"]')
    assert desk.rig.runner("trust").code == 0
    done = desk.apply(run_id, "--verify")
    assert done.code == 0, done
    assert any("untrusted" in warning for warning in done.json["warnings"])


def test_a_failed_result_needs_a_flag(desk):
    run_id = desk.result("echo x > x; c X", outcome="checks_failed", exit_code=1, verify_commands=[])
    error = desk.refused(run_id)
    assert error["code"] == "result_failed", error
    assert error["exit"] == 3
    assert desk.refused(run_id, "--allow-failed", "--verify")["code"] == "no_checks"
    assert desk.apply(run_id, "--allow-failed").code == 0


@pytest.mark.promise(1)
@pytest.mark.parametrize(
    ("mine", "code", "word"),
    [
        ("echo mine >> a.txt", "uncommitted_changes", "a.txt"),
        ("echo mine >> b.txt; git add b.txt", "uncommitted_changes", "staged"),
        ("echo SECRET=1 > .env", "uncommitted_changes", ".env"),
        ("echo deep >> .git/info/exclude; echo mine > deep", "uncommitted_changes", "deep"),
        ("git update-index --assume-unchanged a.txt; echo mine >> a.txt", "commit_failed", "a.txt"),
        ("git switch -q --detach", "no_branch", "detached"),
        ("git rev-parse HEAD > .git/MERGE_HEAD", "checkout_busy", "merge"),
        ("git config user.name ''", "no_identity", "who you are"),
    ],
)
def test_nothing_of_the_users_is_overwritten_or_swept_in(desk, mine, code, word):
    run_id = desk.result("echo x >> a.txt; echo x > .env; mkdir deep; echo x > deep/x; c X")
    desk.sh(mine)
    error = desk.refused(run_id)
    assert error["code"] == code, error
    assert word in error["message"]


def test_another_repository_is_refused(desk):
    assert desk.refused(desk.run["id"], cwd=desk.rig.make_repo("other"))["code"] == "wrong_repository"


@pytest.mark.promise(8)
def test_the_results_attributes_call_up_no_filter_or_merge_driver(desk):
    desk.sh("echo '* merge=mine' > .gitattributes; c Attributes")
    run_id = desk.result(
        "echo '* filter=mine merge=mine' > .gitattributes; c One; sed -i 's/line 20/end/' a.txt; c Two"
    )
    desk.sh("sed -i 's/^line 1$/start/' a.txt; c Ours")
    for key in ("filter.mine.smudge", "filter.mine.clean", "merge.mine.driver"):
        desk.git("config", key, f"echo {key} >> {desk.ran}; cat")
    done = desk.apply(run_id)
    assert done.code == 0, done
    assert desk.what_ran() == []
    assert any("filter mine" in warning for warning in done.json["warnings"])


def test_the_users_own_filter_still_runs(desk):
    desk.sh("echo 'new.txt filter=up' > .gitattributes; c Attributes; git config filter.up.smudge 'tr a-z A-Z'")
    desk.git("config", "filter.up.clean", "tr A-Z a-z")
    assert desk.apply(desk.run["id"]).code == 0
    assert (desk.repo / "new.txt").read_text() == "NEW\n"
    assert desk.git("show", "HEAD:new.txt") == "new"


def test_a_signing_program_named_by_a_relative_path_is_the_checkouts(desk):
    desk.script("tools/signer", r"cat >/dev/null; printf '\n[GNUPG:] SIG_CREATED ' >&2; echo MADE-UP-SIGNATURE")
    desk.sh("git config commit.gpgSign true; git config gpg.program tools/signer")
    assert desk.apply(desk.run["id"], "--squash").code == 0
    assert "gpgsig MADE-UP-SIGNATURE" in desk.git("cat-file", "commit", "HEAD")


@pytest.mark.parametrize("hook", ["", "true"], ids=["plain", "with-a-hook"])
def test_links_modes_submodules_and_line_endings_arrive_as_git_would_write_them(desk, hook):
    run_id = desk.result(f"""git rm -qr sub; ln -s a.txt link; chmod +x b.txt; echo '*.bat eol=crlf' > .gitattributes
        echo x > run.bat; git add -A
        git update-index --add --cacheinfo 160000,{desk.base},module; git commit -qm All""")
    if hook:
        desk.script(".git/hooks/pre-commit", hook)
    assert desk.apply(run_id).code == 0
    assert str((desk.repo / "link").readlink()) == "a.txt"
    assert (desk.repo / "run.bat").read_bytes() == b"x\r\n"
    assert not (desk.repo / "sub").exists()
    assert desk.git("diff-index", "HEAD") == ""


def test_a_sparse_linked_worktree_gets_only_its_own_files(desk):
    run_id = desk.result("echo x >> sub/check.sh; echo x > sub/new; echo x >> a.txt; c Both")
    linked = desk.rig.folder / "linked"
    desk.sh(f"git worktree add -q -b side {linked}; git -C {linked} sparse-checkout set --sparse-index elsewhere")
    desk.script(".git/hooks/pre-commit", f"git branch --show-current > {desk.ran}; git add -A")
    done = desk.apply(run_id, cwd=linked)
    assert done.json["changed_files"] == ["a.txt", "sub/check.sh", "sub/new"], done
    assert desk.what_ran() == ["side"]
    assert (linked / "a.txt").read_text() == f"{LINES}x\n"
    assert not (linked / "sub").exists()
    assert desk.git("status", "--porcelain", cwd=linked) == ""
    assert desk.git("rev-parse", "main") == desk.base


def test_no_command_vouches_for_changes_outside_a_sparse_checkout(desk):
    checks = {"verify_commands": ["true"], "verify_folder": "."}
    script = "git rm -q sub/check.sh; mkdir -p sub in; echo x > sub/new; echo x > in/new; echo x >> a.txt; c All"
    run_id = desk.result(script, **checks)
    desk.sh("git sparse-checkout set --cone in")

    error = desk.refused(run_id, "--verify")
    assert (error["code"], error["exit"], error["files"]) == ("unverified", 1, ["sub/check.sh", "sub/new"])

    again = desk.rig.runner("verify", run_id, "--trusted", "--json").json
    assert (again["outcome"], again["checks"][0]["unseen_files"]) == ("unverified", ["sub/check.sh", "sub/new"])

    desk.sh("mkdir out; echo x > out/draft; echo x > in.txt")
    strict = ("--verify", "true", "--strict", "--trusted", "--json")
    checkout = desk.rig.runner("verify", *strict).json
    assert (checkout["outcome"], checkout["reason_code"]) == ("checks_failed", "outside_sparse_checkout")
    assert checkout["checks"][0]["unseen_files"] == ["out/draft"]


@pytest.mark.parametrize("option", ["--depth=1", "--filter=blob:none"])
def test_a_shallow_or_partial_clone_takes_a_result(desk, option):
    clone = desk.rig.folder / f"clone{option[:4]}"
    desk.sh(f"git config uploadpack.allowFilter true; git clone -q --sparse {option} file://{desk.repo} {clone}")
    record = desk.rig.start(Shell("echo x >> a.txt"), hand_off("a.txt"), cwd=clone)
    desk.sh(f"cd {clone}; echo later > later.txt; c Later; git remote set-url origin /absent")
    desk.script(clone / ".git/hooks/pre-commit", "git add -A")
    done = desk.apply(record["id"], cwd=clone)
    assert done.json["changed_files"] == ["a.txt"], done
    assert desk.git("status", "--porcelain", cwd=clone) == ""
