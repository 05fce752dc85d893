"""What a guest's git finds: history for any reader, the user's refs, submodules, LFS content and set-up's config."""

import hashlib
import sysconfig
from pathlib import Path

import pytest

from evals.rig import record_of
from runner.features.demo.model import Shell, hand_off
from runner.workspace.git import Git
from runner.workspace.private_git import write_git_dir
from runner.workspace.source import Source

ALLOW_FILES = ("-c", "protocol.file.allow=always")
UPDATE = "git -c protocol.file.allow=always submodule update --init --recursive"
RENAME = "python3 -c 'import os, sys; os.rename(*sys.argv[1:])'"  # `mv` would fall back to a copy
OBJECTS = "git cat-file --batch-all-objects --batch-check='%(objectname)'"


def logs_of(record):
    return [Path(record["run_dir"], check["log"]).read_text() for check in record["checks"]]


def checking(*commands):
    return tuple(word for command in commands for word in ("--verify", command))


def assert_verified(record):
    assert record["outcome"] == "verified", (record["reason"], logs_of(record))


def test_other_readers_find_the_history_and_the_users_branches_which_are_no_work_of_the_guest(rig):
    rig.git("switch", "-qc", "feature")
    rig.commit({"feature.txt": "x"})
    rig.git("switch", "-q", "main")
    checkout = rig.folder / "clone"
    rig.git("clone", "-q", rig.repo, checkout)
    rig.git("branch", "runner/earlier-result", cwd=checkout)
    rig.git("switch", "-qc", "draft", cwd=checkout)
    rig.commit({"draft.txt": "x"}, cwd=checkout)
    rig.git("switch", "-q", "main", cwd=checkout)
    packages = sysconfig.get_path("purelib")
    python = f"PYTHONPATH={packages} python3 -c"
    checks = checking(
        f"""{python} 'import pygit2; r = pygit2.Repository("."); print(r.diff("origin/HEAD", "HEAD").patch)'""",
        f"""{python} 'from dulwich import porcelain; porcelain.log(".")'""",
        "git clone -q . /tmp/copy && git -C /tmp/copy fsck --no-dangling && git diff --name-only origin/main...",
        "git for-each-ref --format='%(refname:short)' refs/heads/draft refs/heads/runner/earlier-result",
    )
    work = "git branch copy origin/feature; git branch mine $(git commit-tree -m Mine -p draft draft^{tree})"
    wait = "touch ready; until test -e go; do sleep 0.1; done; rm ready go; echo two > a.txt"
    rig.model.script(Shell(f"{work}; {wait}"), hand_off("a.txt"))
    child = rig.spawn("start", "--trusted", "--json", "--no-proof", "--ro", packages, *checks, "Task", cwd=checkout)
    ready = rig.wait_for_file("ready")
    rig.git("branch", "-f", "draft", "main", cwd=checkout)
    ready.with_name("go").touch()
    record = record_of(child)
    assert_verified(record)
    libgit2, dulwich, diff, branches = logs_of(record)
    assert "+two" in libgit2
    assert "Add files" in dulwich
    assert diff == "a.txt\n"
    assert branches == "draft\n"
    assert record["bundled_refs"] == ["refs/heads/mine"]


@pytest.mark.promise(2)
def test_check_gets_the_tags_that_its_commit_reaches_and_names_for_the_merge_base_and_no_other_object(rig):
    rig.git("tag", "-am", "First", "v1")
    merge_base = rig.commit({"b.txt": "x"})
    rig.git("switch", "-qc", "theirs")
    code = rig.commit({"theirs.txt": "x"})
    rig.git("switch", "-qc", "release", "main")
    rig.commit({"later.txt": "private"})
    rig.git("tag", "-am", "Private", "v2")
    rig.git("branch", "private-plan", "main")
    rig.git("branch", "-f", "main")
    checks = checking("git describe", "git for-each-ref --format='%(refname) %(objectname)'", OBJECTS)
    record = rig.runner("check", "--base", "theirs", "--against", "release", "--json", *checks).json
    assert_verified(record)
    described, refs, objects = logs_of(record)
    assert described.startswith("v1-2-")
    assert {name: tip for name, tip in map(str.split, refs.splitlines()) if tip != code} == {
        **dict.fromkeys(["refs/merge-base", "refs/heads/main", "refs/heads/release"], merge_base),
        "refs/tags/v1": rig.git("rev-parse", "v1"),
    }
    assert set(objects.split()) == set(rig.git("rev-list", "--objects", "--no-object-names", code, "v1").split())


@pytest.mark.promise(8)
def test_what_a_partial_clone_lacks_is_not_fetched_from_a_repository_among_the_guests_files(rig):
    planted = rig.make_repo("absent", {"planted.txt": "from the guest"})
    blob = rig.git("rev-parse", "HEAD:planted.txt", cwd=planted)
    staging = rig.folder / "staging"
    write_git_dir(staging, Source(kind="scratch", partial=True))
    assert Git.at(staging).on(planted.parent, staging / "index").attempt("cat-file", "blob", blob) is None


@pytest.fixture
def library(rig):
    """The submodule `dep`, which has a history and a submodule of its own."""
    inner = rig.make_repo("inner", {"inner.txt": "x"})
    library = rig.make_repo("library", {"lib.txt": "withdrawn"})
    rig.git(*ALLOW_FILES, "submodule", "add", "-q", inner, "inner", cwd=library)
    rig.commit({"lib.txt": "one\n"}, cwd=library)
    rig.git("tag", "v1", cwd=library)
    rig.git(*ALLOW_FILES, "submodule", "add", "-q", "--name", 'a "b"/c', library, "dep")
    rig.git(*ALLOW_FILES, "submodule", "update", "-q", "--init", "--recursive")
    rig.commit({})
    return library


@pytest.mark.promise(2, 9)
def test_fetched_submodules_are_up_to_date_and_commits_in_them_are_kept(rig, library):
    quiet = f'{UPDATE} && test -z "$(git status --porcelain)" && test -e dep/inner/inner.txt'
    commit = """cd dep; git describe --tags
        git switch -qc side; echo two > lib.txt; git commit -qam Side; git checkout -q v1"""
    steps = (Shell(commit), Shell("echo two > a.txt"), hand_off("a.txt"))
    rig.git("config", "core.worktree", rig.repo)  # git then takes `.git` for a subfolder, and lists only that
    record = rig.start(*steps, args=("--no-proof", "--verify", quiet))
    assert_verified(record)
    assert rig.first_output == "v1\n"
    assert record["changed_files"] == ["a.txt"]
    assert not any("nested" in warning for warning in record["warnings"])
    kept = Path(record["kept_dir"], 'guest-git/modules/a "b"/c')
    assert rig.git("--git-dir", kept, "log", "--format=%s", "side").split("\n") == ["Side", "Add files", "Add files"]

    record = rig.runner("check", "--json", *checking(quiet, f"cd dep; {OBJECTS}")).json
    assert_verified(record)
    in_last_commit = rig.git("rev-list", "--objects", "--no-object-names", "--max-count=1", "HEAD", cwd=library)
    assert set(logs_of(record)[1].split()) == set(in_last_commit.split())


@pytest.mark.promise(8)
def test_a_submodules_name_leads_nowhere_outside_the_guests_git_directory(rig, library):
    rig.commit({".gitmodules": '[submodule "../../../../../../escaped"]\npath = dep\nurl = ./dep\n'})
    assert_verified(rig.runner("check", "--json", "--verify", "test -e dep/lib.txt && test ! -e dep/.git").json)
    assert not any(rig.folder.rglob("escaped"))


def test_what_set_up_did_to_git_and_to_the_home_is_stored_and_the_checks_may_move_it(rig, library):
    checkout = rig.folder / "unfetched"
    rig.git("clone", "-q", rig.repo, checkout)
    hook = 'hook=$(git rev-parse --git-path hooks)/pre-commit; echo "git config made.by" > $hook; chmod +x $hook'
    setup = f"{UPDATE} && git config made.by set-up && {hook} && mkdir -p ~/tool/bin build/lib && touch ~/tool/bin/x"
    move = f"{RENAME} build moved && {RENAME} ~/tool ~/moved"
    checks = checking("git config made.by && git -C dep/inner log -1 && git diff --exit-code HEAD", move)
    args = ("--setup", setup, "--setup-input", ".gitmodules", "--ro", library, "--ro", rig.folder / "inner", *checks)
    record = rig.start(Shell("echo two > a.txt; git commit -qam Edit"), hand_off("a.txt"), args=args, cwd=checkout)
    assert_verified(record)
    assert rig.first_output == "set-up\n"
    assert record["changed_files"] == ["a.txt"]
    assert record["flagged_files"] == []
    assert record["environment"]["reused_for_checks"] is True
    assert not any(check["fails_on_base"] for check in record["checks"])


def test_a_stored_environment_is_outdated_by_the_users_branches_but_not_by_results(rig):
    def prepare():
        return rig.runner("prepare", "--trusted", "--json", "--setup", "git branch > ~/branches").json["environment"]

    first = prepare()
    rig.git("update-ref", "--create-reflog", "-m", "runner: result of 1", "refs/heads/named", "HEAD")
    assert prepare() == first | {"reused": True}
    rig.git("branch", "feature")
    assert prepare()["reused"] is False


@pytest.fixture
def lfs_files(rig):
    rig.git("lfs", "install", "--local")
    rig.commit({".gitattributes": "*.bin filter=lfs -text\n", "old.bin": "withdrawn"})
    rig.git("rm", "-q", "old.bin")
    rig.commit({f"{name}.bin": f"{name}\n" for name in ("kept", "touched", "moved", "edited", "undone", "unfetched")})
    (rig.repo / "unfetched.bin").write_text(rig.git("show", "HEAD:unfetched.bin") + "\n")
    rig.git("add", "unfetched.bin")
    next((rig.repo / ".git/lfs").rglob(hashlib.sha256(b"unfetched\n").hexdigest())).unlink()


def test_lfs_files_have_their_content_and_only_edits_to_it_come_back(rig, lfs_files):
    work = """
        touch touched.bin; echo x > undone.bin; git checkout -q undone.bin; git mv moved.bin renamed.bin
        git commit -qam Rename; git status --porcelain; cat undone.bin; echo new > edited.bin"""
    real = "git lfs install && rm kept.bin && git lfs checkout kept.bin && grep -x kept kept.bin"
    checks = checking("cat kept.bin renamed.bin edited.bin; head -c 7 unfetched.bin; git status --porcelain", real)
    record = rig.start(
        Shell(work),
        hand_off("edited.bin", "moved.bin", "renamed.bin"),
        args=("--no-proof", "--setup", "touch touched.bin", *checks),
    )
    assert_verified(record)
    assert rig.first_output == "undone\n"
    assert logs_of(record)[0] == "kept\nmoved\nnew\nversion"
    assert record["changed_files"] == ["edited.bin", "moved.bin", "renamed.bin"]
    assert rig.git("rev-parse", f"{record['branch']}:renamed.bin") == rig.git("rev-parse", "main:moved.bin")
    (note,) = record["warnings"]
    assert "lacks their content: unfetched.bin;" in note
    assert Path(record["worktree"], "kept.bin").read_text().startswith("version ")
    assert rig.runner("clean", "last").code == 0


@pytest.mark.promise(9)
def test_content_that_git_lfs_took_out_of_a_stash_is_kept(rig, lfs_files):
    work = "git lfs install; echo draft > edited.bin; git stash -q; echo two > a.txt"
    record = rig.start(Shell(work), hand_off("a.txt"))
    assert record["bundled_refs"] == ["refs/stashes/0"]
    kept = Path(record["kept_dir"], "guest-git/lfs/objects").rglob(hashlib.sha256(b"draft\n").hexdigest())
    assert [path.read_text() for path in kept] == ["draft\n"]


@pytest.mark.promise(2)
def test_check_gets_the_lfs_content_of_its_commit_alone(rig, lfs_files):
    record = rig.runner(
        "check", "--json", *checking("cat kept.bin", "find /sandbox/lfs -type f | xargs cat | sort")
    ).json
    assert logs_of(record) == ["kept\n", "edited\nkept\nmoved\ntouched\nundone\n"]
