"""Questions about many refs. For those that hold a commit, git's own, slow answer is the measure."""

import random

import pytest

from runner.workspace.git import Git, GitError
from runner.workspace.guest import given_refs
from runner.workspace.user_repo.holders import is_held, refs_holding
from runner.workspace.user_repo.provenance import why_foreign
from runner.workspace.user_repo.repository import Repository

PLACES = ("refs/heads", "refs/tags", "refs/remotes/origin", "refs/pull")


@pytest.fixture
def git(tmp_path):
    Git(tmp_path).run("init", "--quiet", "--bare")
    return Git.at(tmp_path).with_config({"user.name": "A", "user.email": "a@example.com"})


def tangle(git, count):
    """Commits with merges, several roots and dates that run backwards, and no ref. Parents come first."""
    chance = random.Random(1)
    script = ""
    for mark in range(1, count + 1):
        parents = chance.sample(range(1, mark), min(chance.choice([0, 1, 1, 1, 2, 3]), mark - 1))
        script += f"reset refs/draft\ncommit refs/draft\nmark :{mark}\n"
        script += f"committer A <a@example.com> {chance.choice([1, 1, 500, 10**9])} +0000\ndata <<.\n{mark}\n.\n"
        script += "".join(f"merge :{parent}\n" for parent in parents) + f"\nget-mark :{mark}\n"
    commits = git.text("fast-import", "--quiet", stdin=script.encode()).split()
    git.run("update-ref", "-d", "refs/draft")
    return commits


def test_the_answers_are_gits_own(git):
    commits = tangle(git, 24)
    assert refs_holding(git, commits[0]) == []
    for number, commit in enumerate(commits[:-2:2]):
        git.run("update-ref", f"{PLACES[number % len(PLACES)]}/{number}", commit)
    git.run("tag", "-m", "Inner", "inner", commits[-3])
    git.run("tag", "-m", "Outer", "outer", "inner")
    git.run("tag", "-d", "inner")
    git.run("pack-refs", "--all")
    git.run("tag", "a-tree", f"{commits[0]}^{{tree}}")
    git.run("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/2")
    (git.git_dir / "shallow").write_text(f"{commits[14]}\n")
    counts = set()
    for number, commit in enumerate(commits):
        namespaces = PLACES[:2] if number % 3 == 1 else ()
        expected = git.text("for-each-ref", "--format=%(refname)", "--contains", commit, *namespaces).split()
        assert refs_holding(git, commit, *namespaces) == expected
        assert is_held(git, commit, *namespaces) is bool(expected)
        counts.add(len(expected))
    assert counts > {0, 1, 2}


def test_a_commit_that_is_gone_is_an_error(git):
    with pytest.raises(GitError):
        is_held(git, "1" * 40)


def test_damage_under_another_ref_gives_what_git_itself_gives(git):
    (commit,) = tangle(git, 1)
    git.run("update-ref", "refs/heads/main", commit)
    person = "A <a@example.com> 1 +0000"
    text = f"tree {git.text('mktree')}\nparent {'1' * 40}\nauthor {person}\ncommitter {person}\n\nIts parent is lost\n"
    orphan = git.text("hash-object", "-w", "-t", "commit", "--stdin", stdin=text.encode())
    git.run("update-ref", "refs/heads/damaged", orphan)
    if git.attempt("for-each-ref", "--contains", commit) is None:
        pytest.skip("this git stops at the damage too")
    assert refs_holding(git, commit) == ["refs/heads/main"]


@pytest.mark.promise(3)
def test_a_strangers_branch_with_a_wide_space_in_its_name_vouches_for_nothing(git):
    (commit,) = tangle(git, 1)
    git.run("update-ref", "refs/remotes/stranger/fix\u00a0it", commit)
    assert "was not there" in why_foreign(Repository.find(git.cwd), commit, commit, {"origin"})


def test_results_are_found_in_every_batch_of_reflogs(git, monkeypatch):
    monkeypatch.setattr(given_refs, "_REFLOGS_AT_ONCE", 2)
    first, second = tangle(git, 2)
    for name in ("a", "b", "c", "moved"):
        git.run("update-ref", "--create-reflog", "-m", "runner: result of 1", f"refs/heads/{name}", first)
    git.run("update-ref", "-m", "commit: Go on", "refs/heads/moved", second)
    git.run("branch", "no-reflog", first)
    git.run("tag", "a", second)
    branches = [f"refs/heads/{name}" for name in ("a", "b", "deleted", "gone", "moved", "no-reflog", "c")]
    assert given_refs._result_branches(git, branches) == {"refs/heads/a", "refs/heads/b", "refs/heads/c"}
