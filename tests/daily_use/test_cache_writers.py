"""Only the set-up of the user's own commit writes what later runs start from."""

import pytest

from runner.features.demo.model import Shell, hand_off

pytestmark = pytest.mark.promise(8)
SETUP = ("--setup", "mkdir -p ~/.cache/pip/http-v2 && touch ~/.cache/pip/http-v2/entry")


def test_no_name_for_an_agents_commit_lets_its_setup_write_a_cache(rig):
    commits = Shell("for n in 1 2; do echo $n > a.txt; git commit -qam $n; done")
    rig.start(commits, hand_off("a.txt"), args=("--branch", "feature"))
    rig.git("update-ref", "refs/remotes/origin/feature", "feature")
    for base in ("feature", "feature~1", "origin/feature"):
        record = rig.runner("prepare", "--trusted", "--json", "--base", base, *SETUP).json
        assert "an agent's result" in record["reason"], base
    rig.start(Shell("echo 3 > a.txt"), hand_off("a.txt"), args=("--base", "feature~1", *SETUP))
    assert list(rig.state.glob("cache/*/*")) == []

    rig.git("merge", "-q", "feature")
    assert rig.runner("prepare", "--trusted", "--base", "feature~1", *SETUP).code == 0
    assert any(rig.state.glob("cache/downloads/*"))


def test_the_record_says_when_the_checks_started_from_a_stored_environment(rig):
    args = (*SETUP, "--setup-input", "src/**", "--verify", "true")
    assert rig.start(Shell("echo two > a.txt"), hand_off("a.txt"), args=args)["environment"]["reused_for_checks"]
    changed_input = rig.start(Shell("echo >> src/app.py"), hand_off("src/app.py"), args=args)
    assert not changed_input["environment"]["reused_for_checks"]


def test_a_commit_that_only_a_tag_holds_is_the_users_own(rig):
    rig.git("tag", "v1", rig.git("commit-tree", "-m", "Release", "-p", "HEAD", "HEAD^{tree}"))
    rig.start(Shell("echo two > a.txt"), hand_off("a.txt"), args=("--base", "v1"))
    assert rig.runner("prepare", "--trusted", "--base", "v1", *SETUP).code == 0
