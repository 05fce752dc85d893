"""A registry's token reaches the set-up of the user's own base, and nothing else."""

import json
from pathlib import Path

import pytest

from evals.aftermath import leftovers
from runner.features.demo.loopback import Reply
from runner.features.demo.model import Shell, hand_off
from tests.daily_use.registries import NpmRegistry

pytestmark = pytest.mark.promise(3)

TOKEN = "made-up-token-4711"
SAY = 'echo "token=${REG_TOKEN:-none}"'
SECRET = ("--setup-env", "REG_TOKEN")
EDIT = (Shell("echo two > a.txt"), hand_off("a.txt"))


@pytest.fixture(autouse=True)
def token(rig):
    rig.env["REG_TOKEN"] = TOKEN


def log(record, name):
    return Path(record["run_dir"], f"{name}-1.log").read_text()


def files_with_token(rig):
    return [path for path in rig.state.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]


def test_only_the_bases_set_up_has_it_through_a_repair_and_until_a_flag_is_typed(rig):
    setup = f'{SAY}; echo "$REG_TOKEN" > /tmp/left'
    look = f"{SAY}; cat /tmp/left 2>/dev/null"
    check = f"{look}; grep three a.txt"
    args = (*SECRET, "--no-reuse-setup", "--attempts", "2", "--setup", setup, "--verify", check)
    turns = (Shell(look), *EDIT, Shell(f"{look}; echo three > a.txt"), hand_off("a.txt"))
    record = rig.start(*turns, args=args)
    assert record["outcome"] == "verified", record["reason"]
    assert record["setup_env"] == ["REG_TOKEN"]
    assert log(record, "setup") == log(record, "base-setup") == "token=[REDACTED]\n"
    assert log(record, "verify-setup") == log(record, "attempt-2-verify-setup") == "token=none\n"
    assert log(record, "base-check") == "token=none\n"
    assert [output for output in rig.outputs if output] == ["token=none\n"] * 2

    again = rig.runner("verify", "last", "--json", "--result-setup-env", "REG_TOKEN").json
    assert log(again, "verify-setup") == "token=[REDACTED]\n"
    assert log(again, "check") == "token=none\nthree\n"
    assert files_with_token(rig) == []
    assert list(leftovers(rig)) == []


def test_a_set_up_of_an_agents_code_names_the_flag_that_it_lacked(rig):
    first = rig.start(*EDIT, args=(*SECRET, "--setup", 'test -n "$REG_TOKEN"', "--verify", "true", "--no-proof"))
    follow_up = rig.runner("continue", first["id"], "--json", "More").json
    for record in (first, follow_up):
        assert (record["outcome"], record["reason_code"]) == ("setup_failed", "setup_lacked_secret")
        assert record["reason"].endswith("type --result-setup-env REG_TOKEN")


class PrivateRegistry(NpmRegistry):
    def answer(self, request):
        return super().answer(request) if request.headers.get("authorization") == f"Bearer {TOKEN}" else Reply(401)


def test_a_results_npm_installs_a_private_package_from_the_cache(rig):
    with PrivateRegistry() as registry:
        host = f"127.0.0.1:{registry.port}"
        npmrc = f"registry=http://{host}\n//{host}/:_authToken=${{REG_TOKEN}}\naudit=false\nupdate-notifier=false\n"
        manifest = json.dumps({"dependencies": {"made-up-pad": "1.0.0"}})
        rig.commit({".npmrc": npmrc, "package.json": manifest, ".gitignore": "node_modules\n"})
        assert rig.run("npm", "install", "--package-lock-only").code == 0
        rig.commit({})
        args = (*SECRET, "--setup", "npm ci", "--setup-allow-host", host, "--verify", "ls node_modules/made-up-pad")
        record = rig.start(*EDIT, args=args)
    assert record["outcome"] == "verified", record["reason"]
    assert log(record, "verify-setup").count("added 1 package") == 1
    assert files_with_token(rig) == []


@pytest.mark.parametrize(
    ("setup", "place", "flags"),
    [
        ('printf "me:$REG_TOKEN" | base64 > ~/.pypirc', "/home/guest/.pypirc", ()),
        ('git config http.extraHeader "$REG_TOKEN"', "/sandbox/git/config", ("--no-reuse-setup",)),
    ],
    ids=["stored", "in the agent's sandbox"],
)
def test_an_environment_that_holds_it_is_neither_stored_nor_shown_to_the_agent(rig, setup, place, flags):
    download = "mkdir -p ~/.cache/pip/http && touch ~/.cache/pip/http/page"
    record = rig.start(*EDIT, args=(*SECRET, "--setup", f"{download}; {setup}", *flags))
    assert (record["outcome"], record["reason_code"]) == ("setup_failed", "setup_left_secret")
    assert f"REG_TOKEN in {place}," in record["reason"]
    assert rig.model.requests == []
    assert list(rig.state.glob("cache/*/*")) == []
    assert files_with_token(rig) == []
    assert list(leftovers(rig)) == []


def test_in_a_folder_the_search_covers_a_clone_that_set_up_made_but_not_the_users_own_git(rig):
    rig.git("config", "http.extraHeader", TOKEN)
    setup = 'git init -q vendored && git -C vendored remote add origin "https://me:$REG_TOKEN@example.com/dep"'
    record = rig.start(*EDIT, args=(*SECRET, "--workspace", rig.repo, "--setup", setup))
    assert (record["outcome"], record["reason_code"]) == ("setup_failed", "setup_left_secret")
    assert "/vendored/.git/config," in record["reason"]
    assert rig.model.requests == []


def test_the_leak_scan_knows_it_after_a_kill_and_with_no_login(rig):
    (rig.folder / "granted").write_text(TOKEN)
    rig.model.script(Shell(f"cp {rig.folder}/granted a.txt; touch ready; sleep 60"))
    args = (*SECRET, "--setup", SAY, "--auth", "none", "--ro", rig.folder / "granted")
    child = rig.spawn("start", "--trusted", *args, "Task")
    rig.wait_for_file("ready")
    child.kill()
    child.wait()
    del rig.env["REG_TOKEN"]
    record = rig.runner("recover", "last", "--json").json
    assert record["outcome"] == "credential_leak"
    assert "REG_TOKEN" in record["reason"]
    redacted = rig.runner("recover", "last", "--redact", "--json").json
    assert rig.git("show", f"{redacted['branch']}:a.txt") == "[REDACTED]"
    assert files_with_token(rig) == []
