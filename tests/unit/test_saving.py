"""Saving and handing back, with the real git. The guest is a shell on this machine, so that many cases stay quick."""

import os
import subprocess

import pytest

from evals import engines, spellings
from runner.credentials.secrets import Secrets
from runner.files import private_folder
from runner.guest_tree import GuestTree
from runner.store.home import Home
from runner.workspace.guest.git_mounts import give_private_git
from runner.workspace.guest.guest_git import AUTOSTASHES
from runner.workspace.guest.guest_history import take_history
from runner.workspace.guest.secret_scan import files_with_secrets, scrub
from runner.workspace.run_workspace import Workspace
from runner.workspace.saving import result
from runner.workspace.saving.branch import adopt_branch, deliver, point_branch
from runner.workspace.saving.file_scan import scan_files
from runner.workspace.saving.fsck import refused_among
from runner.workspace.saving.snapshot import changes
from runner.workspace.source import Source
from runner.workspace.user_repo.filters import filters_of
from runner.workspace.user_repo.provenance import UNTRUSTED_MARK
from runner.workspace.user_repo.repository import Repository
from runner.workspace.worktree.create import create
from runner.workspace.worktree.hand_back import hand_back, is_ours, unregister

pytestmark = pytest.mark.promise(9)

BAD_URL = '[submodule "lib"]\n\tpath = lib\n\turl = --upload-pack=x\n'
BAD = f"printf '{BAD_URL}'"
EDIT = "echo two > a.txt"


class Bench:
    """A run's workspace, from its making to its hand-back."""

    def __init__(self, rig, state=None):
        self.rig = rig
        self.base = rig.git("rev-parse", "HEAD")
        paths = Home(state or rig.state).new_run()
        private_folder(paths.private)
        source = Source.of(Repository.find(rig.repo), kind="worktree", base_commit=self.base)
        workspace = Workspace(source, paths)
        self.workspace = workspace
        self.tree = workspace.tree
        self.told = " ".join(create(workspace).absent)
        places = {"tree": self.tree, "index": workspace.base_index, "git_dir": workspace.guest_git_dir}
        give_private_git(workspace, **places, at="/workspace", branch="work", commit=self.base, trusted=True)
        (workspace.guest_git_dir / "objects/info/alternates").write_text(f"{rig.repo}/.git/objects\n")

    def guest(self, script):
        env = {**self.rig.env, "GIT_DIR": str(self.workspace.guest_git_dir)}
        subprocess.run(["bash", "-ec", script], cwd=self.tree, env=env, check=True, stdin=subprocess.DEVNULL)
        return self

    def save(self, *, trusted=True):
        workspace = self.workspace
        self.history = take_history(workspace, self.base, "work")
        nothing = {"after_setup": None, "submodules": (), "overlays": ()}
        built = result.build_result(workspace, base=self.base, head=self.history.head, message="Rest\n", **nothing)
        self.commit = built.commit
        self.unsaved = set(built.snapshot.unsaved)
        self.unsaved_deletions = built.unsaved_deletions
        self.changed = set(changes(workspace.staging, self.base, self.commit))
        deliver(workspace, self.commit, self.base)
        point_branch(workspace, "work", self.commit, None, trusted=trusted)
        return self

    def hand_back(self):
        hand_back(self.workspace, self.commit, unsaved=self.unsaved, submodules=(), edited=())
        assert self.rig.git("status", "--porcelain", "--ignored", cwd=self.tree) == ""
        return self

    def close(self):
        return self.save().hand_back()

    @property
    def subjects(self):
        return self.rig.git("log", "--format=%s", f"{self.base}..work").split("\n")

    @property
    def kept(self):
        return {entry.path for entry in GuestTree(self.workspace.paths.kept).walk() if not entry.is_folder}


REFUSED = {
    "url/.gitmodules": f"{BAD} >",
    "name/.gitmodules": r"""printf '[submodule "../x"]\npath = x\n' >""",
    "update/.gitmodules": r"""printf '[submodule "x"]\nupdate = !rm\n' >""",
    "upper/.GITMODULES": f"{BAD} >",
    "short/gitmod~1": f"{BAD} >",
    "stream/.gitmodules:x": f"{BAD} >",
    "invisible/.git\u200cmodules": f"{BAD} >",
    "link/.gitmodules": "ln -s ../a.txt",
    "folder/.gitmodules/inside": "echo x >",
    "line/.gitattributes": "printf '%3000s text\\n' x >",
    "folder/.gitattributes/inside": "echo x >",
    "encoding/.gitattributes": "echo '* working-tree-encoding' >",
    "short/git~1/config": "echo x >",
    "dotted/.git./config": "echo x >",
    "back\\.git": "echo x >",
}


def test_each_file_that_git_refuses_is_kept_and_all_else_is_saved(rig):
    accepted = {"good/.gitmodules": "echo '# none' >", "encoding/beside": "echo x >", "backup~1": "echo x >"}
    made = (f"""mkdir -p "$(dirname '{path}')"; {how} '{path}'""" for path, how in (REFUSED | accepted).items())
    bench = Bench(rig).guest("\n".join([EDIT, *made])).close()
    assert bench.changed == {"a.txt", *accepted}
    assert bench.unsaved == set(REFUSED)
    assert bench.kept == {f"unsaved/{path}" for path in REFUSED}
    rig.git("fsck", "--strict")


@pytest.mark.parametrize("edit", [f"{BAD} > .gitmodules", "ln -sf a.txt .gitmodules"])
def test_a_tracked_file_that_became_unsafe_stays_as_it_was(rig, edit):
    rig.commit({".gitmodules": "# none yet\n"})
    bench = Bench(rig).guest(f"{EDIT}; {edit}").close()
    assert bench.changed == {"a.txt"}
    assert bench.kept == {"unsaved/.gitmodules"}


def test_a_folder_or_a_repository_in_the_place_of_a_file_is_saved(rig):
    rig.commit({"b.txt": "b\n"})
    script = "rm a.txt b.txt; mkdir a.txt; echo x > a.txt/x; env -u GIT_DIR git init -q b.txt; echo y > b.txt/y"
    assert Bench(rig).guest(script).close().changed == {"a.txt", "a.txt/x", "b.txt", "b.txt/y"}


def test_a_file_of_the_base_that_fsck_refuses_costs_the_guest_nothing(rig):
    rig.commit({".gitmodules": BAD_URL})
    bench = Bench(rig).guest(f"{EDIT}; git commit -qam Edit; touch .gitmodules new").close()
    assert bench.subjects == ["Rest", "Edit"]
    assert bench.unsaved == set()


def test_an_ignored_attributes_file_that_stops_git_does_not_stop_saving(rig):
    script = "echo '* working-tree-encoding' > src/.gitattributes; echo .gitattributes >> .gitignore"
    assert Bench(rig).guest(f"{script}; echo new > src/app.py").close().changed == {".gitignore", "src/app.py"}


def forged(entry):
    """Commit a tree that git's own commands would not write."""
    listing = f"(git ls-tree HEAD; printf '{entry}\\n' $id) | git mktree"
    return f"git update-ref HEAD $(git commit-tree -m Bad -p HEAD $({listing}))"


BLOB = "id=$(git rev-parse HEAD:a.txt)"
BOMB = r"""id=$(git rev-parse HEAD:src)
    for n in $(seq 9); do id=$(printf "040000 tree $id\t%s\n" {0..9} | git mktree); done"""
BAD_COMMITS = {
    "unsafe for one commit": f"""{BAD} > .gitmodules; git add -A; git commit -qm Bad
        git rm -q .gitmodules; git commit -qm Mend""",
    "fatal attribute": "echo '*.x working-tree-encoding' > .gitattributes; git add -A; git commit -qm Bad",
    "dot git": f"{BLOB}; " + forged("100644 blob %s\\t.git"),
    "name too long": f"{BLOB}; " + forged("100644 blob %s\\t" + "n" * 300),
    "a billion paths": f"{BOMB}; " + forged("040000 tree %s\\tmany"),
    "malformed author": """edits="s/^parent.*/parent $(git rev-parse HEAD)/; s/^author.*/author nobody/"
        id=$(git cat-file commit HEAD | sed "$edits" | git hash-object -t commit -w --stdin --literally)
        git update-ref HEAD $id""",
}


@pytest.mark.parametrize("kind", BAD_COMMITS)
def test_the_commits_before_a_refused_one_are_saved_and_so_are_the_final_files(rig, kind):
    bench = Bench(rig).guest(f"{EDIT}; git commit -qam Good; {BAD_COMMITS[kind]}; echo later > b.txt").close()
    assert bench.subjects == ["Rest", "Good"]
    assert bench.changed == {"a.txt", "b.txt"}
    assert list(bench.history.refused) == ["HEAD"]
    rig.git("fsck", "--strict")


def test_a_refused_branch_costs_neither_the_head_nor_the_other_branches(rig):
    script = f"""
        git switch -qc bad; {BAD} > .gitmodules; git add -A; git commit -qm Bad
        git switch -qc good work; git commit -qm Side --allow-empty
        git switch -q work; {EDIT}; git commit -qam Edit"""
    bench = Bench(rig).guest(script).close()
    assert bench.subjects == ["Edit"]
    assert list(bench.history.others) == ["refs/heads/good"]
    assert list(bench.history.refused) == ["refs/heads/bad"]


def test_however_many_items_are_bad_the_tries_are_few_and_no_bad_one_passes():
    tries = []

    def accepts(group):
        tries.append(group)
        return all(number % 2 for number in group)

    assert set(refused_among(range(10_000), accepts)) >= set(range(0, 10_000, 2))
    assert len(tries) < 100


@pytest.mark.parametrize("command", ["rebase", "rebase --apply", "merge", "pull --no-rebase", "pull --rebase"])
def test_edits_that_a_stopped_command_has_stashed_are_taken(rig, command):
    script = f"""
        git switch -qc side; echo side > src/app.py; git commit -qam Side
        git switch -q work; echo mine > src/app.py; git commit -qam Mine
        echo precious > a.txt; ! git {command} --autostash {"$GIT_DIR" if "pull" in command else ""} side
        grep -q one a.txt"""
    bench = Bench(rig).guest(script).close()
    assert bench.workspace.staging.text("show", bench.history.others[f"{AUTOSTASHES}0"] + ":a.txt") == "precious"


@pytest.mark.parametrize("index", ["true", "git update-index --split-index", "git update-index --index-version 4"])
def test_ignored_files_are_saved_when_they_are_staged(rig, index):
    script = "mkdir build; touch build/{staged,intended,loose}; git add -f build/staged; git add -Nf build/intended"
    bench = Bench(rig).guest(f"{script}; {index}").close()
    assert bench.changed == {"build/staged", "build/intended"}
    assert bench.kept == {"ignored/build/loose"}


def test_files_that_git_passes_over_are_kept_as_unsaved_unless_they_are_ignored(rig):
    script = f"""
        mkdir -p one/.GIT two/.git build/.GIT; touch one/.GIT/work two/.git/work build/.GIT/junk
        for top in deep build; do (mkdir -p $top; cd $top; for n in $(seq 25); do
            mkdir {"d" * 200}; cd {"d" * 200}; done; touch work); done"""
    bench = Bench(rig).guest(script).close()
    assert {path.partition("/")[0] for path in bench.unsaved} == {"one", "two", "deep"}
    deep = "/".join(["unsaved/deep", *["d" * 200] * 25, "work"])
    assert {path for path in bench.kept if path.startswith("unsaved/")} == {
        *("unsaved/one/dot-GIT/work", "unsaved/two/dot-git/work", deep)
    }


@pytest.mark.timeout(60)
def test_git_is_never_left_waiting_on_a_fifo_in_a_git_directory(rig):
    script = "mkdir -p git~1/.git/{objects,refs} x/.GIT; mkfifo git~1/.git/HEAD x/.GIT/.gitignore"
    assert Bench(rig).guest(f"{EDIT}; {script}").close().changed == {"a.txt"}


def test_a_large_file_that_the_base_has_is_flagged_only_when_its_content_changes(rig, monkeypatch):
    monkeypatch.setattr("runner.workspace.saving.snapshot.FILE_LIMIT", 8)
    rig.commit({"touched": "0123456789", "edited": "0123456789"})
    assert Bench(rig).guest("touch -d tomorrow touched; printf 9876543210 > edited").close().unsaved == {"edited"}


@pytest.fixture
def ignoring_case(rig):
    try:
        with spellings.exfat_disk(rig.folder / "disk") as folder:
            yield folder
    except engines.Unavailable as missing:
        (pytest.fail if os.environ.get("CI") and not os.geteuid() else pytest.skip)(str(missing))


@pytest.mark.parametrize("then", ["true", "git add -A; git commit -qm All --allow-empty"])
def test_on_a_disk_that_ignores_case_a_change_of_case_leaves_one_name(rig, ignoring_case, then):
    bench = Bench(rig, ignoring_case).guest(f"mv a.txt x; mv x A.txt; mv src x; mv x Src; {then}").close()
    assert rig.git("ls-tree", "-r", "--name-only", "work").split() == [".gitignore", "A.txt", "Src/app.py"]
    assert rig.git("log", "--format=%s", "--diff-filter=A", "work", "--", "A.txt") == "Rest"
    assert "A.txt" in os.listdir(bench.tree)


@pytest.mark.promise(8)
def test_on_a_disk_that_ignores_case_no_spelling_of_dot_git_stays_a_repository(rig, ignoring_case):
    script = "unset GIT_DIR; git init -q sub; touch sub/file; mv sub/.git x; mv x sub/.GIT"
    bench = Bench(rig, ignoring_case).guest(script).close()
    assert "sub/file" in bench.changed
    assert rig.git("rev-parse", "--show-toplevel", cwd=bench.tree / "sub") == str(bench.tree)
    assert "unsaved/sub/dot-GIT/HEAD" in bench.kept


def test_filters_are_found_in_every_place_that_git_reads_attributes_from(rig):
    files = {
        "deep/in/.gitattributes": "*.key filter=git-crypt\n",
        ".gitattributes": "# * filter=old\n*.psd filter=lfs\n",
    }
    rig.commit({**files, "deep/in/a.key": "x", "b.nb": "x", "c.own": "x"})
    (rig.repo / ".git/info/attributes").write_text("*.own filter=own\nplain.psd -filter\n")
    (rig.home / "attributes").write_text("*.nb filter=strip\n*.none filter=unused\n")
    rig.git("config", "core.attributesFile", rig.home / "attributes")
    bench = Bench(rig)
    paths = ["deep/in/new.key", "new.key", "new.nb", "new.own", "new.psd", "plain.psd"]
    found = filters_of(bench.workspace, paths, bench.workspace.base_index)
    assert found == {"deep/in/new.key": "git-crypt", "new.nb": "strip", "new.own": "own", "new.psd": "lfs"}
    for told in ("git-crypt are encrypted (deep/in/a.key)", "to a Git LFS file", "filter strip", "filter own"):
        assert told in bench.told
    assert "unused" not in bench.told
    assert "filter old" not in bench.told


@pytest.mark.parametrize("tear", ["truncate -s 0", "rm"])
def test_adopting_the_branch_of_an_untrusted_result_restores_its_mark(rig, tear):
    bench = Bench(rig).guest(EDIT).save(trusted=False)
    rig.run(*tear.split(), ".git/logs/refs/heads/work")
    assert adopt_branch(bench.workspace, "work", bench.commit, bench.base, trusted=False) == "work"
    assert UNTRUSTED_MARK in rig.git("reflog", "show", "work")
    assert rig.git("rev-parse", "work") == bench.commit


@pytest.mark.parametrize("left", ["work", "work.lock"])
def test_a_branch_that_was_only_begun_does_not_cost_the_result_its_name(rig, left):
    bench = Bench(rig).guest(EDIT).save()
    rig.git("update-ref", "-d", "refs/heads/work")
    (rig.repo / ".git/refs/heads" / left).touch()
    assert adopt_branch(bench.workspace, "work", bench.commit, bench.base, trusted=True) is None
    assert point_branch(bench.workspace, "work", bench.commit, None, trusted=True) == "work"


def test_a_result_that_went_to_another_name_is_adopted_there(rig):
    rig.git("branch", "work")
    bench = Bench(rig).guest(EDIT).save()
    branch = adopt_branch(bench.workspace, "work", bench.commit, bench.base, trusted=True)
    assert rig.git("rev-parse", branch) == bench.commit


@pytest.mark.promise(3)
def test_a_login_with_a_slash_is_found_in_a_path_and_taken_out_of_it(tmp_path):
    login = "made-up/refresh-token"
    secrets = Secrets()
    secrets.add([login])
    files = GuestTree(tmp_path)
    files.write(f"{login}/work", b"kept")
    assert [entry.path for entry in files_with_secrets(files, 0, secrets)] == [login]
    scrub(GuestTree(tmp_path), 0, secrets)
    assert files.read("made-up/[REDACTED]/work", 10) == b"kept"


@pytest.mark.promise(3)
@pytest.mark.parametrize(
    ("place", "unlock", "is_whole"),
    [("nested/.git", True, True), ("nested/.git", False, False), ("deeper/" * 600, True, False)],
    ids=["a guest's .git", "the user's .git", "beyond git's reach"],
)
def test_the_scan_stands_in_for_the_search_only_where_it_saw_every_file(tmp_path, place, unlock, is_whole):
    secrets = Secrets.of(["made-up-refresh-token"])
    files = GuestTree(tmp_path, unlock=unlock)
    files.write(f"{place}/copy", b"made-up-refresh-token")
    os.mkfifo(tmp_path / ".gitignore")
    seen = scan_files(files).all_entries
    assert seen == (list(files.walk()) if is_whole else None)
    assert [entry.name for entry in files_with_secrets(files, 0, secrets, all_entries=seen)] == ["copy"]
    files.empty()  # pytest cannot remove a tree so deep


COMMIT_DOCS = "mkdir docs; echo new > docs/new.txt; git add --sparse docs; git commit -qm Docs"


@pytest.mark.parametrize("patterns", [["src"], ["--no-cone", "/*", "!/docs/"]], ids=["cone", "patterns"])
@pytest.mark.parametrize(
    ("then", "changed"),
    [("git sparse-checkout reapply", {"docs/new.txt"}), ("rm docs/new.txt", set())],
    ids=["left out by git", "deleted"],
)
def test_a_committed_file_outside_a_sparse_checkout_stays_unless_it_is_deleted(rig, patterns, then, changed):
    rig.git("sparse-checkout", "set", *patterns)
    assert Bench(rig).guest(f"{COMMIT_DOCS}; {then}; test ! -e docs/new.txt").close().changed == changed


def test_what_a_guests_own_sparse_checkout_leaves_out_is_not_deleted(rig):
    rig.commit({"docs/old.txt": "old\n", "config": "a git directory has a file of this name\n"})
    rig.git("sparse-checkout", "set", "--no-cone", "/*")
    bench = Bench(rig).guest(f"git sparse-checkout set --no-cone /a.txt; test ! -e config; {EDIT}").close()
    assert bench.changed == {"a.txt"}
    assert (bench.tree / "docs/old.txt").exists()


def test_the_ignore_rules_that_a_guests_patterns_leave_out_still_hold(rig):
    rig.commit({"lib/.gitignore": "*.env\n"})
    bench = Bench(rig).guest("touch lib/local.env lib/new.py; git sparse-checkout set src; test ! -e lib/.gitignore")
    assert bench.close().changed == {"lib/new.py"}
    assert (bench.tree / "lib/.gitignore").exists()


def test_a_folder_that_a_sparse_index_holds_as_one_tree_is_not_deleted(rig):
    rig.commit({"docs/old.txt": "old\n"})
    bench = Bench(rig).guest("touch docs/new.txt; git add docs; git sparse-checkout set --sparse-index src").close()
    assert (bench.changed, bench.unsaved) == (set(), {"docs/new.txt"})


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("git sparse-checkout add docs; rm docs/old.txt", ["docs/old.txt"]),
        ("git rm -q --sparse docs/old.txt", ["docs/old.txt"]),
        ('rm "$GIT_DIR/index"; git add -A', ["docs/old.txt"]),
        ("git sparse-checkout add docs", []),
        ('rm "$GIT_DIR/index"', []),
    ],
    ids=["removed", "staged", "index rebuilt", "widened", "no index"],
)
def test_a_file_outside_a_sparse_checkout_is_not_deleted_without_a_commit(rig, script, named):
    rig.commit({"docs/old.txt": "old\n"})
    rig.git("sparse-checkout", "set", "src")
    bench = Bench(rig).guest(script).close()
    assert (bench.changed, bench.unsaved_deletions) == (set(), named)


def test_an_entry_that_a_power_cut_has_left_empty_is_unregistered(rig):
    workspace = Bench(rig).workspace
    for name in ("gitdir", "commondir", "HEAD"):
        (workspace.registration / name).write_bytes(b"")
    unregister(workspace)
    assert not workspace.registration.exists()


def test_hand_back_can_be_repeated_when_all_that_it_wrote_is_empty(rig):
    rig.commit({".gitmodules": "# none yet\n"})
    bench = Bench(rig).guest(f"{EDIT}; {BAD} > .gitmodules").close()
    registration = bench.workspace.registration
    written = [bench.tree / ".git", bench.tree / ".gitmodules", registration / "index", registration / "HEAD"]
    for path in (*written, bench.workspace.staging_dir / "hand-back.index"):
        path.write_bytes(b"")
    assert is_ours(bench.workspace)
    bench.hand_back()
    assert rig.git("rev-parse", "HEAD", cwd=bench.tree) == bench.commit
    assert (bench.workspace.paths.kept / "unsaved/.gitmodules").read_text() == BAD_URL
