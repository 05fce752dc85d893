"""Hooks run in a temporary copy of the checkout, and must neither miss the result nor harm the real one."""

import pytest

pytestmark = pytest.mark.promise(1)
BY_REAL_PATH = 'cd "$(dirname "$(readlink -f "$0")")/{up}"'


@pytest.mark.parametrize(
    ("path", "to_root", "install"),
    [
        ("scripts/hook", BY_REAL_PATH.format(up=".."), "ln -s ../../scripts/hook .git/hooks/pre-commit"),
        ("scripts/hook", BY_REAL_PATH.format(up=".."), "ln -s $PWD/scripts/hook .git/hooks/pre-commit"),
        ("scripts/pre-commit", BY_REAL_PATH.format(up=".."), "rm -r .git/hooks; ln -s ../scripts .git/hooks"),
        (".git/hooks/pre-commit", BY_REAL_PATH.format(up="../.."), ""),
        (".git/hooks/pre-commit", "cd REPO", ""),
    ],
    ids=["link", "absolute-link", "linked-folder", "untracked", "spelled-out"],
)
def test_a_hook_that_changes_to_the_root_works_on_the_result(desk, path, to_root, install):
    to_root = to_root.replace("REPO", str(desk.repo))
    desk.script(path, f"{to_root}; git diff --cached --name-only > {desk.ran}; git add --update")
    desk.sh(f"git add -A; git commit -qnm Hook --allow-empty\n{install}\necho mine >> b.txt")
    done = desk.apply(desk.run["id"], "--squash")
    assert done.code == 0, done
    assert desk.what_ran() == ["a.txt", "new.txt"]
    assert desk.git("diff", "--cached", "--name-only") == ""


def test_a_hook_can_make_a_repository_of_its_own(desk):
    own = "cd $(mktemp -d -p ..); git init -q; touch x; git add x; git -c user.name=T commit -qnm Test"
    desk.script(".git/hooks/pre-commit", own)
    done = desk.apply(desk.run["id"], "--squash")
    assert done.code == 0, done
    assert desk.log() == ["Spell"]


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
