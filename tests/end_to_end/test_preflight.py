import contextlib
import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from evals.aftermath import users_files
from runner.preflight.planner import examine
from runner.preflight.request import Request
from runner.store.home import Home
from runner.units import GIB


def refusal(rig, *args, code=3, **options):
    before = users_files(rig)
    done = rig.runner("start", "--json", *args, **options)
    error = done.json["error"]
    assert done.code == code, done
    assert error["fix"]
    assert "Traceback" not in done.err
    assert users_files(rig) == before
    assert not (rig.state / "runs").exists()
    return error


@contextlib.contextmanager
def listening_for_posts():
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/hook", posts
        finally:
            server.shutdown()


def plan(rig, *args, **options):
    done = rig.runner("start", "--dry-run", "--json", *args, "Task", **options)
    assert done.code == 0, done
    return done.json


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--verfy", "x", "Task"], "--verify"),
        (["--timeout", "soon", "Task"], "not a duration"),
        (["  "], "empty"),
        (["--task-file", "missing.md"], "missing.md"),
        (["--allow-host", "https://example.com", "Task"], "is a URL"),
        (["--worktree", "--scratch", "Task"], "exclude each other"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_nothing(rig, args, words):
    assert words in refusal(rig, "--trusted", *args, code=2)["message"]


def test_every_problem_is_reported_at_once_each_with_its_fix(rig):
    rig.login.write_text('{"tokens": {"access_token": "made-up-but-torn')
    problems = refusal(rig, "--branch", "main", "--codex", "/nowhere", "--env", "UNSET", "Task")["problems"]
    codes = {"branch_exists", "untrusted", "bad_variable", "bad_login", "no_codex"}
    assert {problem["code"] for problem in problems if problem["fix"]} == codes
    assert "made-up-but-torn" not in json.dumps(problems)
    doctor = rig.runner("doctor", "--json")
    assert doctor.code == 3
    assert [check["name"] for check in doctor.json["checks"] if not check["ok"]] == ["trust", "login"]


def test_a_missing_commit_repository_or_git_is_named(rig):
    rig.git("init", "-q", rig.folder / "new")
    assert "git commit" in refusal(rig, "--trusted", "Task", cwd=rig.folder / "new")["fix"]
    assert "--scratch" in refusal(rig, "--trusted", "Task", cwd=rig.home)["fix"]
    assert "git is not installed" in refusal(rig, "--trusted", "Task", env={"PATH": "/nowhere"})["message"]


def test_a_checkout_whose_uncommitted_work_cannot_be_listed_is_refused(rig):
    (rig.repo / ".git/index").write_text("damaged")
    done = rig.runner("start", "--json", "--trusted", "Task")
    assert done.code == 3
    assert "git status failed" in done.json["error"]["message"]
    assert not rig.records()


def test_a_login_in_the_keyring_is_named_with_the_command_for_a_file(rig):
    rig.login.unlink()
    (rig.codex_home / "config.toml").write_text('cli_auth_credentials_store = "keyring"\n')
    error = refusal(rig, "--trusted", "Task")
    assert error["code"] == "login_in_keyring"
    assert error["fix"] == "codex -c cli_auth_credentials_store=file login"


@pytest.mark.promise(3)
def test_a_credential_in_the_task_is_refused(rig):
    token = json.loads(rig.login.read_text())["tokens"]["refresh_token"]
    assert refusal(rig, "--trusted", f"Use {token}")["code"] == "credential_in_request"


@pytest.mark.promise(3)
def test_a_strangers_base_is_refused_even_in_a_trusted_repository(rig):
    upstream = rig.folder / "upstream"
    rig.git("clone", "-q", rig.repo, upstream)
    rig.git("remote", "add", "origin", upstream)
    assert rig.runner("trust").code == 0
    rig.git("switch", "-q", "--detach", cwd=upstream)
    theirs = rig.commit({"evil": "x"}, cwd=upstream)
    rig.git("update-ref", "refs/pull/7/head", theirs, cwd=upstream)
    rig.git("fetch", "-q", "origin", "refs/pull/7/head")
    for base in ("FETCH_HEAD", theirs):
        assert refusal(rig, "--base", base, "Task")["code"] == "untrusted_base"
    assert plan(rig)["trusted"]

    rig.git("switch", "-q", "--detach", "FETCH_HEAD")
    rig.git("fetch", "-q", "origin", "refs/pull/7/head:pr7")
    rig.git("fetch", "-q", "origin")
    assert refusal(rig, "--base", "pr7", "Task")["code"] == "untrusted_base"
    rig.git("branch", "-D", "pr7")
    assert refusal(rig, "Task")["code"] == "untrusted_base"

    rig.git("switch", "-qc", "their-fix", theirs)  # as `gh pr checkout` leaves it
    rig.git("config", "branch.their-fix.remote", "origin")
    rig.git("config", "branch.their-fix.merge", "refs/pull/7/head")
    assert "--trusted" in refusal(rig, "Task")["fix"]
    rig.git("remote", "add", "fork", "https://example.com/fork.git")
    rig.git("config", "branch.their-fix.remote", "fork")
    rig.git("config", "branch.their-fix.merge", "refs/heads/fix")
    assert "was not there" in refusal(rig, "Task")["message"]
    assert plan(rig, "--trusted")["trusted"]
    assert not plan(rig, "--auth", "none")["trusted"]


@pytest.mark.promise(2)
def test_a_repository_widens_reach_only_while_it_is_trusted_on_those_terms(rig):
    config = rig.repo / "runner.toml"
    config.write_text('verify = "make test"\ntimeout = "9h"\nidle_timeout = 5\nallow_host = ["example.com"]\n')
    settings = plan(rig, "--auth", "none")["settings"]
    assert settings["verify"] == ["make test"]
    assert settings["timeout"] == 1800
    assert settings["idle_timeout"] == 5
    assert settings["allow_host"] == []
    rig.runner("trust")
    config.write_text(config.read_text().replace("make test", "pytest"))
    assert plan(rig)["settings"]["allow_host"] == ["example.com"]
    config.write_text(config.read_text().replace("example.com", "*.example.com"))
    assert refusal(rig, "Task")["code"] == "trust_lapsed"
    rig.runner("trust", "--revoke")
    assert refusal(rig, "Task")["code"] == "untrusted"


@pytest.mark.promise(2)
def test_the_bundled_bubblewrap_stands_in_for_a_missing_or_broken_one(rig):
    tools = rig.folder / "tools"
    tools.mkdir()
    for name in ("git", "env"):
        (tools / name).symlink_to(shutil.which(name))
    (tools / "bwrap").write_text("#!/bin/sh\necho 'setting up uid map: Permission denied' >&2; exit 1\n")
    (tools / "bwrap").chmod(0o755)
    done = rig.runner("demo", "--json", env={"PATH": str(tools)})
    assert done.json["outcome"] == "verified"
    assert not os.path.exists(rig.state)


@pytest.mark.promise(2)
def test_an_untrusted_run_gets_none_of_the_users_configured_mounts_and_variables(rig):
    rig.state.mkdir()
    (rig.folder / "data").mkdir()
    (rig.state / "config.toml").write_text(f"ro = '{rig.folder}/data'\nenv = 'MINE=1'\nallow_host = 'example.com'")
    shown = plan(rig, "--untrusted", "--auth", "broker")
    assert shown["mounts"] == []
    assert shown["settings"]["env"] == []
    assert shown["settings"]["allow_host"] == ["example.com"]
    assert "an untrusted run gets none of your configured env, ro" in shown["warnings"]


def test_preflight_reads_the_config_of_the_home_that_it_is_given(rig, monkeypatch):
    for name, model in {"given": "chosen", "named by the variable": "other"}.items():
        (rig.folder / name).mkdir()
        (rig.folder / name / "config.toml").write_text(f"model = '{model}'")
    monkeypatch.setenv("RUNNER_HOME", str(rig.folder / "named by the variable"))
    request = Request("Task", rig.repo, {"auth": "none"})
    assert examine(request, Home.at(rig.folder / "given"), may_install=False).settings.model == "chosen"


@pytest.mark.parametrize("command", [("check", "--verify", "true"), ("prepare", "--trusted", "--setup", "true")])
class TestOptionsOfCheckAndPrepare:
    def test_a_required_guard_refuses_a_sandbox_without_it(self, rig, command):
        done = rig.runner(*command, "--json", "--require", "seccomp", "--seccomp", "unconfined")
        assert "cannot enforce seccomp" in done.json["error"]["message"]

    def test_limits_and_a_region_reach_the_sandbox(self, rig, command):
        done = rig.runner(*command, "--json", "--region", "eu-west-1", "--disk", "1g", "--memory", "1g")
        [sandbox] = done.json["sandboxes"]
        assert "region" in sandbox["not_enforced"]
        assert sandbox["limits"]["disk"]["value"] == GIB
        assert sandbox["limits"]["memory"]["value"] == GIB

    def test_the_outcome_is_posted(self, rig, command):
        with listening_for_posts() as (url, posts):
            record = rig.runner(*command, "--json", "--notify", url, "--notify-format", "slack").json
        [post] = posts
        assert record["id"] in json.dumps(post["blocks"])
