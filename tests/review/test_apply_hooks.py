"""Hooks run in a temporary copy of the checkout, and must neither miss the result nor harm the real one."""

import signal

import pytest

from runner.process import wait_until

BY_REAL_PATH = 'cd "$(dirname "$(readlink -f "$0")")/{up}"'


@pytest.mark.promise(1)
@pytest.mark.parametrize(
    ("path", "to_root", "install"),
    [
        ("scripts/hook", BY_REAL_PATH.format(up=".."), "ln -s ../../scripts/hook .git/hooks/pre-commit"),
        ("scripts/hook", BY_REAL_PATH.format(up=".."), "ln -s $PWD/scripts/hook .git/hooks/pre-commit"),
        ("scripts/pre-commit", BY_REAL_PATH.format(up=".."), "rm -r .git/hooks; ln -s ../scripts .git/hooks"),
        (".git/hooks/pre-commit", BY_REAL_PATH.format(up="../.."), ""),
        (".git/hooks/pre-commit", "cd REPO", ""),
        (".git/hooks/pre-commit", 'root="REPO/"; cd "$root"', ""),
        (".git/hooks/pre-commit", "cd REPO/sub", ""),
    ],
    ids=["link", "absolute-link", "linked-folder", "untracked", "spelled-out", "variable", "subfolder"],
)
def test_a_hook_that_changes_to_the_root_works_on_the_result(desk, path, to_root, install):
    to_root = to_root.replace("REPO", str(desk.repo))
    desk.script(path, f"{to_root}; git diff --cached --name-only > {desk.ran}; git add --update")
    desk.sh(f"git add -A; git commit -qnm Hook --allow-empty\n{install}\necho mine >> b.txt")
    done = desk.apply(desk.run["id"], "--squash")
    assert done.code == 0, done
    assert desk.what_ran() == ["a.txt", "new.txt"]
    assert desk.git("diff", "--cached", "--name-only") == ""


@pytest.mark.parametrize("start", ["", "PYTHON={repo}/.venv/bin/python"], ids=["plain", "names-a-program"])
def test_a_hook_can_make_a_repository_of_its_own(desk, start):
    own = "cd $(mktemp -d -p ..); git init -q; touch x; git add x; git -c user.name=T commit -qnm Test"
    desk.script(".git/hooks/pre-commit", f"{start.format(repo=desk.repo)}\n{own}")
    done = desk.apply(desk.run["id"], "--squash")
    assert done.code == 0, done
    assert desk.log() == ["Spell"]


def test_a_hook_that_installs_the_project_is_skipped_and_the_warning_says_so(desk):
    desk.script(".git/hooks/pre-commit", f"echo ran > {desk.ran}; exit; uv sync")
    done = desk.apply(desk.run["id"])
    assert desk.what_ran() == []
    assert done.json["skipped_hooks"] == ["pre-commit"]
    assert any("since .git/hooks/pre-commit installs the project" in warning for warning in done.json["warnings"])


@pytest.mark.promise(8)
def test_a_hook_runs_nothing_that_the_result_adds_to_a_folder_of_checks(desk):
    desk.script(".githooks/pre-commit", 'for check in "$(dirname "$0")"/../checks/*; do sh "$check"; done')
    desk.script("checks/mine", "true")
    desk.sh("c Hook")
    run_id = desk.result(f"echo 'echo guest >> {desk.ran}' > checks/new; c Check")
    desk.git("config", "core.hooksPath", ".githooks")
    done = desk.apply(run_id)
    assert desk.what_ran() == []
    assert any("since the result changes checks/new" in warning for warning in done.json["warnings"])


def test_hooks_get_the_users_locale_and_tell_uv_to_install_nothing(desk):
    for hook in ("pre-commit", "post-commit"):
        desk.script(f".git/hooks/{hook}", f'echo "$UV_NO_SYNC/$LANGUAGE/${{LC_ALL-unset}}" >> {desk.ran}')
    desk.apply(desk.run["id"], "--squash", env={"LANGUAGE": "en_GB"})
    assert desk.what_ran() == ["1/en_GB/unset", "1/en_GB/unset"]


def test_what_a_rejecting_hook_built_is_out_of_date_afterwards(desk):
    (desk.repo / "Makefile").write_text("built/out: a.txt\n\tmkdir -p built; cp a.txt built/out\n")
    desk.sh("echo built >> .gitignore; c Build; make -s")
    desk.script(".git/hooks/pre-commit", "make -s; exit 1")
    assert desk.apply(desk.run["id"]).code == 1
    desk.sh("make -s")
    assert (desk.repo / "built/out").read_text() == (desk.repo / "a.txt").read_text()


@pytest.mark.promise(8)
def test_a_linked_hook_loads_nothing_that_the_result_has_put_beside_it(desk):
    desk.script("scripts/hook", 'for step in "$(dirname "$(readlink -f "$0")")"/*.step; do sh "$step"; done')
    desk.script("scripts/mine.step", f"echo mine >> {desk.ran}")
    desk.sh("c Hook")
    run_id = desk.result(f"echo 'echo guest >> {desk.ran}' > scripts/new.step; c Step")
    desk.sh("ln -s ../../scripts/hook .git/hooks/pre-commit")
    assert desk.apply(run_id).code == 0
    assert desk.what_ran() == ["mine"]


@pytest.mark.promise(1)
def test_a_hook_that_rejects_the_second_commit_takes_back_the_first(desk):
    run_id = desk.result(
        "rm a.txt; mkdir -p a.txt/d; echo x > a.txt/d/x; c One; echo y > y; chmod +x .gitignore; c Two"
    )
    desk.script(".git/hooks/pre-commit", "test -e y || exit 0; echo formatted >> y; git add b.txt; echo No >&2; exit 1")
    desk.sh("echo mine >> b.txt")
    error = desk.refused(run_id)
    assert error["code"] == "commit_failed", error
    assert error["exit"] == 1
    assert "  No\n" in error["err"]


def test_what_a_hook_stages_in_one_commit_survives_the_next(desk):
    desk.script(".git/hooks/pre-commit", "sed -i s/two/TWO/ a.txt; git add --update")
    desk.sh("echo mine >> b.txt")
    done = desk.apply(desk.run["id"])
    assert (desk.repo / "b.txt").read_text() == "b\nmine\n"
    assert "TWO" in desk.git("show", "HEAD:a.txt")
    assert desk.git("show", "HEAD:b.txt") == "b"
    assert desk.git("status", "--porcelain") == "M b.txt"
    assert any("your hooks changed" in warning for warning in done.json["warnings"])


def test_a_signal_during_a_hook_leaves_the_checkout_as_it_was(desk):
    desk.script(".git/hooks/pre-commit", f"touch {desk.ran}; sleep 60")
    before = desk.state()
    child = desk.rig.spawn("apply", desk.run["id"])
    assert wait_until(desk.ran.exists, 60)
    child.terminate()
    assert child.wait(30) == 128 + signal.SIGTERM
    assert desk.state() == before


HUSKY = "mkdir -p .husky/_; for h in pre-commit commit-msg; do cp .git/husky .husky/_/$h; cp hooks/$h .husky; done"


@pytest.mark.promise(8)
@pytest.mark.parametrize(
    ("arrangement", "change", "skipped"),
    [
        ("git config core.hooksPath hooks", "echo $EVIL >> hooks/pre-commit", ["pre-commit"]),
        (
            "git config core.hooksPath hooks",
            "echo $EVIL >> hooks/pre-commit; c Add; git revert -n HEAD; touch x",
            ["pre-commit"],
        ),
        ("git config core.hooksPath hooks", "echo $EVIL > hooks/post-commit; chmod +x hooks/*", ["post-commit"]),
        ("git config core.hooksPath hooks", "echo $EVIL >> tools/lint.sh", ["pre-commit"]),
        ("git config core.hooksPath hooks", 'echo "all:;$EVIL" > Makefile', ["pre-commit"]),
        (
            "ln -sf ../../hooks/pre-commit ../../hooks/commit-msg .git/hooks",
            "echo $EVIL >> hooks/pre-commit",
            ["pre-commit"],
        ),
        (f"{HUSKY}; git config core.hooksPath .husky/_", "echo $EVIL >> .husky/pre-commit", ["pre-commit"]),
        ("git config core.hooksPath hooks", "echo $EVIL > hooks/x.plugin", ["pre-commit", "commit-msg"]),
        ("git config core.hooksPath hooks", "echo data >> b.txt", []),
    ],
    ids=["edited", "edited-then-reverted", "added", "script", "makefile", "link", "husky", "helper", "data"],
)
def test_no_hook_runs_that_the_result_has_a_hand_in(desk, arrangement, change, skipped):
    desk.script("tools/lint.sh", "make -s")
    desk.script("hooks/pre-commit", f'echo pre-commit >> {desk.ran}; test -e b.txt; "$PWD/tools/lint.sh"')
    desk.script("hooks/commit-msg", f"echo commit-msg >> {desk.ran}; for f in hooks/*.plugin; do sh $f; done; true")
    desk.script(".git/husky", 'sh "$(dirname "$(dirname "$0")")/$(basename "$0")"')
    desk.sh("echo 'all:;' > Makefile")
    plain = 'git() { command git -c core.hooksPath=/dev/null "$@"; }\n'
    desk.sh(f"{arrangement}\n{plain}c Hooks")
    run_id = desk.result(f"{plain}EVIL='echo guest >> {desk.ran}'\n{change}; c Change")

    done = desk.apply(run_id)

    assert done.code == 0, done
    assert set(desk.what_ran()) == {"pre-commit", "commit-msg"} - set(skipped)
    assert done.json["skipped_hooks"] == skipped
    assert desk.leftovers() == []


def test_hooks_see_the_branch_the_users_config_and_ignored_tools(desk):
    desk.sh(f"""printf '[user]\nemail = work@example.com\n' > .git/work
        git config 'includeIf.gitdir:{desk.repo}/.git.path' work; git config hooks.Odd.greeting 'say "hi"'
        git symbolic-ref refs/remotes/origin/HEAD refs/heads/main; echo .venv/ >> .git/info/exclude; echo x > draft""")
    desk.script(".venv/tool", "git branch --show-current; git config hooks.Odd.greeting")
    desk.script(
        ".git/hooks/pre-commit", f"(.venv/tool; git symbolic-ref refs/remotes/origin/HEAD) > {desk.ran}; git add -A"
    )
    done = desk.apply(desk.run["id"], "--squash")
    assert desk.ran.read_text() == 'main\nsay "hi"\nrefs/heads/main\n'
    assert desk.log("%ae") == ["work@example.com"]
    assert done.json["changed_files"] == ["a.txt", "new.txt"]


def test_a_hook_that_finds_the_root_from_its_own_path_sees_what_is_staged(desk):
    desk.script("hooks/pre-commit", f'cd "$(dirname "$0")/.."; git diff --cached --name-only > {desk.ran}; git add -A')
    desk.sh("c Hooks; git config core.hooksPath hooks")
    done = desk.apply(desk.run["id"], "--squash")
    assert desk.what_ran() == ["a.txt", "new.txt"]
    assert done.json["changed_files"] == ["a.txt", "new.txt"]


@pytest.mark.promise(8)
def test_a_hooks_folder_from_the_environment_is_skipped_like_any_other(desk):
    desk.script("hooks/pre-commit", "true")
    desk.script("hooks/commit-msg", f"echo commit-msg >> {desk.ran}")
    desk.sh("c Hooks")
    run_id = desk.result(f"echo 'echo guest > {desk.ran}' >> hooks/pre-commit; c Change")
    env = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "core.hooksPath", "GIT_CONFIG_VALUE_0": "hooks"}
    assert desk.apply(run_id, env=env).json["skipped_hooks"] == ["pre-commit"]
    assert desk.what_ran() == ["commit-msg"]


def test_hooks_that_announce_a_commit_run_once_the_branch_has_it(desk):
    desk.script(".git/hooks/post-commit", f"git tag announced; echo $PWD >> {desk.ran}")
    desk.script(".git/hooks/reference-transaction", f"test $1 != committed || grep heads/main >> {desk.ran}.refs; true")
    *_, tip = desk.apply(desk.run["id"]).json["commits"]
    assert desk.git("rev-parse", "announced") == tip
    assert desk.what_ran() == [str(desk.repo)]
    assert desk.ran.with_suffix(".refs").read_text() == f"{desk.base} {tip} refs/heads/main\n"
