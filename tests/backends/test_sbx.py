"""sbx when it misbehaves, and its stored secret. All of this runs against the double."""

import json
import os
import re
from dataclasses import replace

import pytest
import trustme

from evals import engines
from evals.openai_hosts import code
from runner.egress.gateway import Gateway
from runner.egress.rules import Policy
from runner.errors import Refusal, RunnerError
from runner.features.demo.loopback import Reply
from runner.features.demo.model import Pause, Shell, hand_off
from runner.files import private_folder
from runner.process import wait_until
from runner.sandbox import backends
from runner.sandbox.protocol import Command, Limits, Mount, Presence, Requirements, Spec
from runner.sandbox.sbx.cli import TURN_OFF_SSH
from runner.units import GIB, MIB

EDIT = (Shell("echo two > a.txt"), hand_off("a.txt"))


@pytest.fixture
def engine(monkeypatch):
    with engines.sbx_double() as double:
        monkeypatch.setenv("PATH", double.env["PATH"])
        monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
        monkeypatch.setattr("runner.sandbox.sbx.machine.LATE_CREATION_S", 0.1)
        yield double


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("runner.sandbox.stdio.client.ANSWER_TIMEOUT_S", 4)
    monkeypatch.setattr("runner.sandbox.sbx.machine.STOP_TIMEOUT_S", 1)


class Box:
    def __init__(self, folder):
        self.backend = backends.load("sbx")
        self.handle = {}
        self.tree = private_folder(folder / "tree")
        self.requirements = Requirements(limits=Limits(memory=GIB), hidden=[], checkout=None, cache=folder / "cache")
        workspace = Mount(source=self.tree, target=str(self.tree), writable=True)
        self.spec = Spec("runner-test", private_folder(folder / "backend"), workspace, [], self.requirements.limits)

    def create(self):
        self.info = self.backend.preflight(self.requirements)
        self.sandbox = self.backend.create(self.info, self.spec, lambda handle: setattr(self, "handle", handle))
        return self

    def attach(self):
        return self.backend.attach(self.info, self.spec.name, self.spec.folder, self.handle)

    def run(self, script, **options):
        return self.sandbox.run(Command(["sh", "-c", script], 30, print, print, cwd=str(self.tree), **options))


@pytest.fixture
def box(engine, tmp_path):
    return Box(tmp_path)


@pytest.mark.parametrize(
    ("config", "said", "fix"),
    [
        ({"faults": ["stalled"]}, "no answer", "sbx diagnose"),
        ({"faults": ["credential_lock"]}, "no answer", "sbx diagnose"),
        ({"faults": ["ls_hangs"]}, "no answer", "sbx diagnose"),
        ({"faults": ["daemon_down"]}, "daemon failed to start", "sbx diagnose"),
        ({"faults": ["signed_out"]}, "not signed in", "sbx login"),
        ({"faults": ["session_expired"]}, "not signed in", "sbx login"),
        ({"faults": ["no_policy"]}, "not been initialized", "sbx policy init deny-all"),
        ({"version": "0.50.0-rc3"}, "0.50.0-rc3 is older than 0.51", "update sbx"),
    ],
)
def test_a_sick_sbx_is_refused_within_its_deadline(engine, box, impatient, config, said, fix):
    engine.configure(**config)
    with pytest.raises(Refusal, match=said) as refusal:
        box.create()
    assert refusal.value.fix == fix


def test_what_a_vm_cannot_hold_is_refused(box, tmp_path):
    (box.tree / ".git").mkdir()
    for change, said in (
        ({"limits": Limits(memory=256 * MIB, required=["memory"])}, "512 MiB"),
        ({"limits": Limits(memory=GIB, cpus=1.5, required=["cpus"])}, "whole CPUs"),
        ({"cache": tmp_path / "a:b/cache"}, "colon"),
        ({"in_place": True, "checkout": box.tree}, "repository's config"),
        ({"backend_auth": True}, "sbx secret set openai"),
    ):
        with pytest.raises(Refusal, match=said):
            box.backend.preflight(replace(box.requirements, **change))


@pytest.mark.promise(2)
def test_a_file_that_must_be_hidden_inside_a_shared_folder_is_refused(engine, box, tmp_path):
    (box.tree / "config").write_text("token")
    (tmp_path / "mask").write_text("harmless")
    box.spec.mounts.append(Mount(source=tmp_path / "mask", target=f"{box.tree}/config"))
    with pytest.raises(Refusal, match="cannot cover"):
        box.create()
    assert engine.call("ls", "-q") == ""


@pytest.mark.promise(2)
@pytest.mark.parametrize("faults", [[], ["no_ssh_socket"]])
def test_a_forwarded_ssh_agent_is_refused_with_the_commands_that_turn_it_off(engine, box, monkeypatch, faults):
    engine.configure(ssh_forwarding=True, faults=faults)
    with pytest.raises(Refusal) as found_inside:
        box.create()
    assert box.attach().remove() is Presence.GONE
    monkeypatch.setenv("SSH_AUTH_SOCK", "/nowhere")
    with pytest.raises(Refusal) as found_in_settings:
        box.backend.preflight(box.requirements)
    assert found_inside.value.fix == found_in_settings.value.fix == TURN_OFF_SSH


@pytest.mark.promise(2, 6, 10)
@pytest.mark.parametrize(
    ("fault", "said"),
    [("create_leaks_name", "failed to create"), ("shares_skills", "skills"), ("ignores_deny", "network closed")],
)
def test_a_bad_creation_fails_and_leaves_nothing(engine, box, fault, said):
    engine.configure(faults=[fault])
    with pytest.raises(RunnerError, match=said):
        box.create()
    assert box.attach().remove() is Presence.GONE
    assert engine.call("ls", "-q") == ""


@pytest.mark.promise(10)
def test_nothing_is_removed_after_a_collision(engine, box):
    engine.configure(faults=["name_taken"])
    with pytest.raises(RunnerError, match="already exists"):
        box.create()
    box.attach().remove()
    assert engine.call("ls", "-q") == "runner-test"


@pytest.mark.promise(10)
def test_the_same_name_and_workspace_under_another_id_is_not_ours(engine, box):
    box.create()
    engine.call("rm", "--force", "runner-test")
    engine.call("create", "--name", "runner-test", "shell", box.tree)
    assert box.attach().stop() is Presence.UNKNOWN
    assert box.attach().remove() is Presence.UNKNOWN
    with pytest.raises(RunnerError, match="not the one"):
        box.sandbox.put_secret(f"{box.tree}/auth.json", b"secret")
    assert json.loads(engine.call("inspect", "runner-test", "--json"))["state"] == "running"


@pytest.mark.promise(10)
@pytest.mark.parametrize("fault", ["lists_nothing", "ls_hangs", "daemon_down"])
def test_a_sick_daemons_silence_is_not_absence(engine, box, impatient, fault):
    box.create()
    engine.configure(faults=[fault])
    assert box.attach().remove() is Presence.UNKNOWN
    engine.configure(faults=["noisy", "keeps_running"])
    assert box.attach().presence() is Presence.RUNNING
    assert box.attach().remove() is Presence.GONE


@pytest.mark.promise(5, 9)
def test_a_sandbox_that_will_not_stop_is_removed_and_its_files_stay(engine, box, impatient):
    box.create()
    engine.configure(faults=["stop_hangs"])
    assert box.run("echo kept > file").exit_code == 0
    assert box.attach().presence() is Presence.GONE
    assert (box.tree / "file").read_text() == "kept\n"


@pytest.mark.promise(7)
@pytest.mark.parametrize(
    ("fault", "said"), [("exec_loses_status", "lost the exit status"), ("restart_fails", "not start")]
)
def test_sbxs_own_failure_is_not_taken_for_the_commands(engine, box, fault, said):
    box.create().run("true")
    engine.configure(faults=[fault])
    with pytest.raises(RunnerError, match=said):
        box.run("true")


def test_no_command_inherits_sbxs_proxy_or_its_placeholder_keys(engine, box):
    box.create()
    assert re.search("(?m)^JAVA_TOOL_OPTIONS=.*docker.internal", engine.call("exec", "runner-test", "env"))
    box.run("env > without")
    with Gateway(Policy([], []), print) as gateway:
        box.run("env > with", gateway=gateway, env={"GH_TOKEN": "given"})
    for name in ("without", "with"):
        assert not re.findall("docker.internal|proxy-?managed|SSH_AUTH_SOCK", (box.tree / name).read_text())
    assert "GH_TOKEN=given" in (box.tree / "with").read_text().splitlines()


@pytest.mark.promise(12)
@pytest.mark.parametrize("required", [[], ["memory"]])
def test_a_vm_gets_no_more_memory_than_sbx_allows(engine, box, monkeypatch, required):
    host = 8 * GIB + 3 * MIB
    engine.configure(host_memory=host)
    page = os.sysconf("SC_PAGE_SIZE")
    monkeypatch.setattr(os, "sysconf", lambda name, real=os.sysconf: host // page if "PHYS" in name else real(name))
    box.spec.limits.memory = 7 * GIB
    box.spec.limits.required = required
    assert box.create().sandbox.in_force().limits["memory"].value == 6 * GIB
    assert ["gets 6" in warning for warning in box.info.warnings] == [True] * len(required)


def test_a_state_folder_with_a_space_gets_a_warning(box, tmp_path):
    assert box.backend.preflight(box.requirements).warnings == []
    [warning] = box.backend.preflight(replace(box.requirements, cache=tmp_path / "a b/cache")).warnings
    assert "RUNNER_HOME" in warning


def test_a_secret_that_is_stored_for_another_sandbox_does_not_count(engine, box):
    engine.configure(openai={"mode": "apikey", "scope": "another"})
    with pytest.raises(Refusal, match="none of its OpenAI secrets"):
        box.backend.preflight(replace(box.requirements, backend_auth=True))
    assert engine.call("ls", "-q") == ""


def test_copies_in_the_guest_are_whole(engine, box):
    engine.configure(faults=["cp_writes_zeros"])
    box.create().run("echo text > one; cp one two")
    assert (box.tree / "two").read_text() == "text\n"


@pytest.mark.promise(3)
@pytest.mark.parametrize(
    ("fault", "check"), [("ignores_read_only", "mounts_read_only"), ("leaky_proxy", "outer_proxy_refuses")]
)
def test_the_probe_keeps_the_login_out_of_a_guest_that_is_not_as_promised(rig, engine, fault, check):
    engine.configure(faults=[fault])
    record = rig.start(*EDIT)
    assert record["outcome"] == "runner_failed"
    assert record["reason"].endswith(f"no login crossed: {check}")
    assert not [call for call in engine.calls() if "auth.json" in call[-1] and "-i" in call]


@pytest.mark.promise(10)
def test_a_creation_that_outlives_the_runner_is_found_and_removed(rig, engine):
    engine.configure(faults=["slow_create"])
    child = rig.spawn("start", "--trusted", "Do the task")
    assert wait_until(
        lambda: any(b'"client":{"pid"' in path.read_bytes().replace(b" ", b"") for path in journals(rig)), 60
    )
    assert wait_until(lambda: any(engine.folder.glob("sandboxes/*")), 60)
    child.kill()
    child.wait()
    assert rig.runner("recover", "last", "--json").json["state"] == "finished"
    assert os.listdir(engine.folder / "sandboxes") == []


def journals(rig):
    return rig.state.glob("runs/*/journal.jsonl")


@pytest.mark.promise(8)
def test_a_replaced_git_pointer_is_put_back_and_a_401_names_the_other_way(rig, engine):
    engine.configure(faults=["refuses_tunnels"])  # the probe takes that for a refusal too
    refused = Reply.of(401, {"error": {"message": "No."}})
    args = ("--image", "own:1", "--auth", "none")
    record = rig.start(Shell("rm .git && git init -q && echo two > a.txt"), refused, args=args)
    assert record["state"] == "finished"
    assert record["outcome"] == "agent_failed"
    assert record["changed_files"] == ["a.txt"]
    assert rig.git("rev-parse", "HEAD", cwd=record["worktree"]) == record["result_commit"]
    agents_sandbox, *_ = record["sandboxes"]
    assert {"read_only_git_pointer", "no_new_privileges"} <= set(agents_sandbox["not_enforced"])
    assert "runner start --backend sbx --auth none --backend-auth TASK" in record["next"], record["reason"]
    assert "--template own:1" in " ".join(next(call for call in engine.calls() if "create" in call))


def stored_secret(rig, mode):
    value = json.loads(rig.login.read_text())["tokens"]["access_token"]
    rig.login.unlink()
    del rig.env["RUNNER_MODEL_URL"]
    return {"mode": mode, "value": value, "port": rig.model.port}


# These ask sbx's own proxy, in the double's guest, what it would do.
ASK = "curl -sko /dev/null -w '%{{http_connect}}-%{{http_code}} ' -x gateway.docker.internal:3128 https://{}/; "


def test_a_model_that_polls_through_sbxs_own_proxy_is_not_idle(rig, engine):
    engine.configure(openai=stored_secret(rig, "apikey"))
    polls = [step for _ in range(7) for step in (code("text('still running')"), Pause(1))]
    args = ("--auth", "none", "--backend-auth", "--idle-timeout", "5s")
    record = rig.start(*polls, Shell("echo two > a.txt"), hand_off("a.txt"), args=args)
    assert record["outcome"] == "unverified", record["reason"]


@pytest.mark.promise(3, 6)
@pytest.mark.parametrize(
    ("mode", "host", "own_authority"), [("oauth", "chatgpt.com", True), ("apikey", "api.openai.com", False)]
)
def test_sbxs_own_secret_serves_the_agent_alone(rig, engine, mode, host, own_authority):
    secret = stored_secret(rig, mode)
    engine.configure(openai=secret)
    certificate = trustme.CA().cert_pem.bytes().decode()
    if own_authority:  # the host's bundle then takes the place of the guest's, which alone has sbx's authority
        (rig.folder / "own.pem").write_text(certificate)
        rig.env["SSL_CERT_FILE"] = str(rig.folder / "own.pem")
    look = "".join(ASK.format(name) for name in (host, "auth.openai.com", "a.packages.example.com"))
    look += f"grep -cF '{certificate.splitlines()[1]}' $SSL_CERT_FILE; "
    closed = f'test "$({ASK.format(host)})" = "200-403 "'
    args = ("--auth", "none", "--backend-auth", "--verify", closed)
    record = rig.start(Shell(f"{look} echo two > a.txt"), hand_off("a.txt"), args=args)
    assert record["outcome"] == "verified", record["reason"]
    assert rig.outputs == [f"200-404 200-403 200-403 {own_authority:d}\n"], record["reason"]
    assert rig.model.requests[-1].headers["authorization"] == f"Bearer {secret['value']}"
    changes = [" ".join(call) for call in engine.calls() if re.search("policy (allow|deny|rm)", " ".join(call))]
    assert changes
    assert all("--sandbox runner-" in change for change in changes)
    assert engine.call("ls", "-q") == ""


@pytest.mark.promise(6)
@pytest.mark.parametrize("rule", ["**", "*.openai.com:443"])
def test_the_stored_secret_is_refused_under_a_rule_that_cannot_be_narrowed(rig, engine, rule):
    engine.configure(openai=stored_secret(rig, "apikey"), allow=[rule])
    done = rig.runner("start", "--trusted", "--json", "--auth", "none", "--backend-auth", "Do the task")
    assert done.code == 3
    assert done.json["error"]["code"] == "network_not_closed"
    assert engine.call("ls", "-q") == ""


def test_the_double_rejects_what_sbx_does(engine, tmp_path):
    for words, said in (
        (("create", "--label", "x", "shell"), "unknown flag"),
        (("create", "--name", "a_b", "shell"), "invalid name"),
        (("create", "--name", "ab", "shell", f"{tmp_path}:ro"), "must be read/write"),
        (("create", "--name", "ab", "--memory", "99999g", "shell"), "at most 75%"),
        (("exec", "absent", "true"), "exited with 125"),
    ):
        with pytest.raises(RuntimeError, match=said):
            engine.call(*words)


def test_the_doubles_proxy_refuses_inside_the_tunnel_as_sbxs_does(engine):
    engine.call("create", "--name", "ab", "--deny-network", "denied.example.com", "shell")
    for host, said in (("example.com", "Approval required for"), ("denied.example.com", "Blocked by local rule for")):
        answer = engine.call("exec", "ab", "curl", "--silent", "--include", f"https://{host}/").splitlines()
        assert answer[:3] == ["HTTP/1.1 200 OK", "", "HTTP/1.1 403 Forbidden"]
        assert answer[-1].startswith(f"{said} {host}:443")
