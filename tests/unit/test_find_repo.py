import shutil

import pytest

from runner.runs.listing import belongs_to
from runner.workspace.user_repo.find_repo import find_repo


def test_a_subfolder_belongs_to_its_checkout(rig):
    (rig.repo / "sub").mkdir()
    found = find_repo(rig.repo / "sub")
    assert found.root == rig.repo
    assert found.git_dir == rig.repo / ".git"


@pytest.mark.parametrize("name", ["other", "two\nlines\n"])
def test_a_worktree_shares_the_git_directory(rig, name):
    rig.git("worktree", "add", "-q", "--detach", rig.folder / name)
    found = find_repo(rig.folder / name)
    assert found.root == rig.folder / name
    assert found.git_dir == rig.repo / ".git"


def test_a_bare_clone_is_its_own_root(rig):
    rig.git("clone", "-q", "--bare", rig.repo, rig.folder / "bare.git")
    assert find_repo(rig.folder / "bare.git").root == rig.folder / "bare.git"


def test_an_inherited_variable_puts_no_folder_in_a_repository(rig, monkeypatch):
    monkeypatch.setenv("GIT_DIR", str(rig.repo / ".git"))
    assert find_repo(rig.home) is None


def test_without_git_no_folder_is_in_a_repository(rig, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    assert find_repo(rig.repo) is None


@pytest.mark.parametrize("variable", ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"])
def test_the_users_safe_directories_hold(rig, monkeypatch, variable):
    rig.git("worktree", "add", "-q", "--detach", rig.folder / "other")
    (rig.folder / "config").write_text("[safe]\ndirectory = *\n")
    monkeypatch.delenv("GIT_CONFIG_NOSYSTEM", raising=False)
    monkeypatch.setenv(variable, str(rig.folder / "config"))
    (rig.folder / "bin").mkdir(exist_ok=True)
    git = rig.folder / "bin/git"
    git.write_text(f'#!/bin/sh\nGIT_TEST_ASSUME_DIFFERENT_OWNER=1 exec {shutil.which("git")} "$@"\n')
    git.chmod(0o755)
    monkeypatch.setenv("PATH", str(git.parent))
    assert find_repo(rig.folder / "other").git_dir == rig.repo / ".git"


def test_a_repository_that_git_refuses_to_read_is_still_one(rig):
    (rig.repo / "sub").mkdir()
    (rig.repo / ".git/config").write_text("[broken")
    assert find_repo(rig.repo / "sub").root == rig.repo


@pytest.mark.parametrize("fault", ["refused", "no git"])
def test_where_git_cannot_say_runs_are_matched_by_path(rig, monkeypatch, fault):
    if fault == "refused":
        (rig.repo / ".git/config").write_text("[broken")
    else:
        monkeypatch.setenv("PATH", "/nowhere")
    is_here = belongs_to(rig.repo)
    assert is_here({"id": "mine", "repo": str(rig.repo)})
    assert not is_here({"id": "other", "repo": str(rig.folder / "other")})


def test_ls_works_without_git(rig):
    done = rig.runner("ls", env={"PATH": "/nowhere"})
    assert done.code == 0, done
