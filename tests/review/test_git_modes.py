"""How much of the user's set-up each way of running git sees."""

import os
from unittest import mock

import pytest

from runner.workspace.git import Git


@pytest.fixture
def git(rig):
    rig.git("config", "--global", "mine.word", "global")
    hook = rig.repo / ".git/hooks/reference-transaction"
    hook.write_text(f"#!/bin/sh\ntouch {rig.folder}/ran\n")
    hook.chmod(0o755)
    with mock.patch.dict(os.environ, {**rig.env, "GIT_DIR": "/absent"}, clear=True):
        yield Git(rig.repo)


def test_the_users_config_is_read_only_when_asked_for(git):
    assert git.attempt("config", "mine.word") is None
    assert git.with_user_config().text("config", "mine.word") == "global"


def test_hooks_run_only_as_the_user(git, rig):
    git.with_user_config().run("tag", "one")
    assert not (rig.folder / "ran").exists()
    git.as_user().run("tag", "two")
    assert (rig.folder / "ran").exists()


def test_a_setting_may_have_an_equals_sign_in_its_name(git):
    assert git.with_config({"filter.a=b.clean": "cat"}).text("config", "filter.a=b.clean") == "cat"
