"""A sparse partial clone lacks all content outside its cone, and no guest can fetch any."""

import re
from pathlib import Path

import pytest

from evals.programs import Missing
from evals.rig import record_of
from tests.clones import sparse_and_partial

NEWER_GIT = Path("/usr/local/lib/newer-git/bin/git")


@pytest.fixture(params=["the system's git", "a newer git"])
def each_git(rig, request):
    """The newer one reads attributes outside the cone, and fails where they are missing."""
    if request.param == "a newer git":
        if not NEWER_GIT.exists():
            raise Missing(f"{NEWER_GIT} is not installed: run .ci/programs")
        folder = rig.folder / "newer-git"
        folder.mkdir()
        (folder / "git").symlink_to(NEWER_GIT)
        rig.env["PATH"] = f"{folder}:{rig.env['PATH']}"


def test_a_sparse_partial_clone_with_core_worktree_fetches_its_cone_for_another_base(rig):
    checkout = sparse_and_partial(rig)
    rig.git("config", "core.worktree", checkout, cwd=checkout)
    rig.commit({"src/later.txt": "not fetched yet\n"})
    rig.git("fetch", "-q", cwd=checkout)
    copy = ("--base", "origin/main", "--agent-command", "cp src/later.txt a.txt")
    record = rig.start(args=copy, cwd=checkout)
    assert record["outcome"] == "unverified", record["reason"]
    assert rig.git("show", f"{record['branch']}:a.txt", cwd=checkout) == "not fetched yet"


def test_a_sparse_partial_clone_fetches_what_changes_outside_its_cone_need(rig):
    rig.commit({"other/gone.txt": "committed\n", "other/stays.txt": "only staged\n", "other/.gitignore": "*.o\n"})
    checkout = sparse_and_partial(rig)
    edit = "git rm -q --sparse other/gone.txt; git commit -qm Gone; git rm -q --sparse other/stays.txt"
    edit += "; mkdir other; echo new | tee other/big.txt other/ignored.o"
    url = rig.git("remote", "get-url", "origin", cwd=checkout)
    rig.git("remote", "set-url", "origin", rig.folder / "nowhere", cwd=checkout)
    offline = rig.start(args=("--agent-command", edit), cwd=checkout)
    assert offline["state"] == "interrupted"
    assert "needs its remote" in offline["reason"]

    rig.git("remote", "set-url", "origin", url, cwd=checkout)
    assert rig.runner("recover", "last", cwd=checkout).code == 0
    [record] = rig.records()
    assert record["changed_files"] == ["other/big.txt", "other/gone.txt"]
    assert [(flag["path"], flag["kind"]) for flag in record["flagged_files"]] == [("other/stays.txt", "not_saved")]
    assert "-committed" in Path(record["run_dir"], "result.patch").read_text()

    rig.commit({"other/big.txt": "upstream\n"})
    rig.git("fetch", "-q", cwd=checkout)
    resolve = ("--agent-command", "mkdir -p other; echo both > other/big.txt")
    merged = rig.runner("continue", "last", "--onto", "origin/main", *resolve, "--json", cwd=checkout).json
    assert rig.git("show", f"{merged['branch']}:other/big.txt", cwd=checkout) == "both", merged["reason"]


@pytest.mark.parametrize("storing", [(), ("--no-reuse-setup",)], ids=["stored", "in each sandbox"])
def test_a_set_up_may_write_outside_the_cone_of_a_partial_clone(rig, each_git, storing):
    rig.commit({"other/.gitignore": "*.o\n", "other/.gitattributes": "*.txt text\n"})
    checkout = sparse_and_partial(rig)
    setup = ("--setup", "mkdir other; echo made | tee other/made.o other/made.txt", *storing)
    check = ("--no-proof", "--verify", "test -e other/made.o")
    record = rig.start(args=(*setup, *check, "--agent-command", "cp other/made.o a.txt"), cwd=checkout)
    assert (record["outcome"], record["changed_files"]) == ("verified", ["a.txt"]), record["reason"]
    assert record["setup_changed_files"] == ["other/made.txt"]
    assert bool(record["environment"]) == (not storing)


def is_missing(rig, checkout, path):
    blob = rig.git("rev-parse", f"HEAD:{path}", cwd=checkout)
    return f"?{blob}" in rig.git("rev-list", "--objects", "--missing=print", "HEAD", cwd=checkout).split()


def only_in_a_commit(path, blob):
    return f"git update-index --add --cacheinfo 100644,{blob},{path} --skip-worktree {path}; git commit -qm Add"


@pytest.mark.parametrize("where", ["on disk", "in a commit"])
def test_a_filter_outside_the_cone_of_a_partial_clone_is_flagged(rig, where):
    rig.commit({"other/.gitattributes": "*.key filter=git-crypt\n"})
    on_disk = "mkdir other; touch other/new.key"
    edit = on_disk if where == "on disk" else only_in_a_commit("other/new.key", rig.git("rev-parse", "HEAD:a.txt"))
    record = rig.start(args=("--agent-command", edit), cwd=sparse_and_partial(rig))
    assert [(flag["path"], flag["kind"]) for flag in record["flagged_files"]] == [("other/new.key", "filtered")]


def test_attributes_that_cannot_be_fetched_cost_a_flag_and_not_the_patch(rig):
    rig.commit({"other/.gitattributes": "*.key filter=git-crypt\n"})
    checkout = sparse_and_partial(rig)
    rig.git("remote", "set-url", "origin", rig.folder / "nowhere", cwd=checkout)
    edit = only_in_a_commit("other/new.key", rig.git("rev-parse", "HEAD:a.txt"))
    record = rig.start(args=("--agent-command", edit), cwd=checkout)
    assert "+one" in Path(record["run_dir"], "result.patch").read_text()
    assert record["flagged_files"] == []
    assert "may not be flagged" in " ".join(record["warnings"])


def test_no_object_is_fetched_because_the_agent_names_it_as_ignore_rules(rig):
    checkout = sparse_and_partial(rig)
    blob = rig.git("rev-parse", "HEAD:other/big.txt")
    setup = ("--no-reuse-setup", "--setup", "mkdir made; touch made/file", "--verify", "true")
    edit = "rm -r made; " + only_in_a_commit("made/.gitignore", blob)
    record = rig.start(args=(*setup, "--agent-command", edit), cwd=checkout)
    assert record["changed_files"] == ["made/.gitignore"], record["reason"]
    assert record["outcome"] == "runner_failed"
    assert is_missing(rig, checkout, "other/big.txt")


def test_diff_fetches_nothing_while_the_agent_works_and_says_what_it_lacks(rig, each_git):
    rig.commit({"other/.gitattributes": "*.txt text\n"})
    checkout = sparse_and_partial(rig)
    work = "mkdir other; echo new > other/big.txt; touch ready; until [ -e go ]; do sleep 0.05; done"
    child = rig.spawn("start", "--trusted", "--json", "--agent-command", work, "Edit", cwd=checkout)
    ready = rig.wait_for_file("ready")
    error = rig.runner("diff", "last", "--json", cwd=checkout).json["error"]
    assert "the partial clone lacks" in error["message"]
    assert error["fix"].startswith("runner wait")
    assert is_missing(rig, checkout, "other/big.txt")
    assert is_missing(rig, checkout, "other/.gitattributes")
    ready.with_name("go").touch()
    assert record_of(child)["state"] == "finished"
    assert "+new" in rig.runner("diff", "last", cwd=checkout).out


def test_a_result_whose_content_the_partial_clone_lacks_is_saved_without_a_patch(rig):
    rig.commit({"other/big.txt": "never fetched\n"})
    checkout = sparse_and_partial(rig)
    revert = "git revert --no-edit HEAD || true"  # it commits, and then fails to count the lines
    record = rig.start(args=("--agent-command", revert, "--verify", "true"), cwd=checkout)
    assert (record["outcome"], record["changed_files"]) == ("unverified", ["other/big.txt"])
    assert not Path(record["run_dir"], "result.patch").exists()
    [advice] = [
        re.search("`(git diff .*?)`", warning)[1] for warning in record["warnings"] if "no result.patch" in warning
    ]
    assert rig.run(*advice.split(), cwd=checkout).code == 0
    assert "+never fetched" in rig.runner("diff", "last", cwd=checkout).out
    assert rig.runner("apply", "last", cwd=checkout).code == 0
