import json
import re

import pytest

import runner
from evals.rig import ROOT
from runner.config.layers import Layers
from runner.config.policy import read_policy
from runner.features.demo.model import Shell, hand_off
from runner.sandbox import backends
from runner.sandbox.protocol import Limits, Requirements
from runner.units import GIB
from tests.backends.test_conformance import echo_server

# The manual's example, which has every key.
WHOLE = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/reference/policy.md").read_text(), re.DOTALL)[1]
ENGINES = pytest.mark.parametrize("backend", ["bubblewrap", "docker"], indirect=True)
GUARDS = "grep -E 'CapBnd|NoNewPrivs|Seccomp:' /proc/self/status | tr -d '\\t\\n'; touch /x 2>/dev/null || echo ' ro'"
GUARDED = "CapBnd:0000000000000000NoNewPrivs:1Seccomp:2 ro"


@pytest.fixture
def policy(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "policy.yaml").write_bytes(text.encode(encoding))
        return tmp_path / "policy.yaml"

    return write


def whole(provider, port):
    return WHOLE.replace("provider: docker", f"provider: {provider}").replace("api.example.com", f"127.0.0.1:{port}")


def reach(*ports):
    return "".join(f"(echo {port} >/dev/tcp/127.0.0.1/{port}) 2>/dev/null && echo reached {port}; " for port in ports)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_key_becomes_a_setting(policy, encoding):
    hosts = ["api.example.com", "*.example.org"]
    assert read_policy(policy(WHOLE.replace("\n", "\r\n"), encoding)) == {
        "backend": "docker",
        "region": ["us-east-1", "eu-west-1"],
        "cpus": 2,
        "memory": 2 * GIB,
        "disk": 5 * GIB,
        "timeout": 300,
        "setup_timeout": 300,
        "verify_timeout": 300,
        "allow_host": hosts,
        "setup_allow_host": hosts,
        "seccomp": "default",
        "require": ["read_only_root", "no_new_privileges", "drop_capabilities", "seccomp"],
    }


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("sandbox: {network: }", {"allow_host": [], "setup_allow_host": []}),
        ("sandbox: {security: {read_only_root: false}}", {}),
        ("sandbox: {security: {seccomp_profile: Unconfined}}", {"seccomp": "unconfined"}),
        ("sandbox: {security: {drop_capabilities: none}}", {}),
        ("sandbox: {provider: Podman, region: }", {"backend": "podman"}),
        ("sandbox: {region: []}", {"region": []}),
    ],
)
def test_a_policy_sets_only_what_it_names(policy, text, settings):
    assert read_policy(policy(text)) == settings


@ENGINES
@pytest.mark.promise(6, 12)
def test_a_snippet_runs_under_every_key(backend, policy, monkeypatch):
    monkeypatch.delenv("RUNNER_BACKEND")
    with echo_server() as (allowed, _), echo_server() as (closed, reached):
        code = f"{reach(allowed, closed)} curl -so /dev/null http://unlisted.invalid/; {GUARDS}"
        done = runner.execute(code, "shell", policy=policy(whole(backend.name, allowed)))
    assert done.backend == backend.name
    assert done.stdout == f"reached {allowed}\n{GUARDED}\n"
    assert reached == []
    assert done.blocked_hosts == ["unlisted.invalid:80"]
    held = {name: done.limits[name]["value"] for name in ("memory", "disk", "timeout") if done.limits[name]["enforced"]}
    assert held == {"memory": 2 * GIB, "disk": 5 * GIB, "timeout": 300}
    assert done.limits["cpus"]["enforced"]
    assert "region" in done.not_enforced


@ENGINES
@pytest.mark.promise(12)
def test_a_task_runs_under_every_key(backend, policy, rig):
    rig.env |= {name: value for name, value in backend.env.items() if name != "RUNNER_BACKEND"}
    with echo_server() as (allowed, _), echo_server() as (closed, _):
        rig.env["RUNNER_ALLOW_HOST"] = f"127.0.0.1:{closed}"
        arguments = ("--policy", policy(whole(backend.name, allowed)), "--verify", "grep two a.txt")
        work = Shell(f"{reach(allowed, closed)} {GUARDS}; echo two >a.txt")
        record = rig.start(work, hand_off("a.txt"), args=arguments)
    assert record["outcome"] == "verified"
    assert record["deadlines"]["timeout"] == 300
    [output] = rig.outputs
    assert output.strip().endswith(f"reached {allowed}\n{GUARDED}")
    for sandbox in record["sandboxes"]:
        assert sandbox["backend"] == backend.name
        assert sandbox["limits"]["memory"]["value"] == 2 * GIB
        assert sandbox["limits"]["disk"] == {"value": 5 * GIB, "enforced": True, "mechanism": "polled"}
        assert "region" in sandbox["not_enforced"]


@pytest.mark.promise(9)
def test_an_agent_that_fills_its_disk_is_stopped_and_its_work_is_kept(rig, policy):
    fill = Shell("echo two >a.txt; mkdir build; head -c 60000000 /dev/zero >build/big; sleep 20")
    record = rig.start(
        fill, hand_off("a.txt"), args=("--policy", policy("sandbox: {resource_limits: {max_disk: 40m}}"))
    )
    assert record["outcome"] == "agent_failed"
    assert record["changed_files"] == ["a.txt"]
    assert "disk limit" in record["reason"]


@pytest.mark.parametrize("backend", ["docker"], indirect=True)
def test_a_profile_of_ones_own_is_loaded_or_refused_by_name(backend, policy, tmp_path, monkeypatch):
    rule = {"names": ["symlink", "symlinkat"], "action": "SCMP_ACT_ERRNO"}
    (tmp_path / "own.json").write_text(json.dumps({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}))
    file = policy("sandbox: {security: {seccomp_profile: own.json}}")
    assert "not permitted" in runner.execute("ln -s a b", "shell", policy=file).stderr
    monkeypatch.delenv("RUNNER_IMAGE")
    with pytest.raises(runner.Refusal, match="bubblewrap cannot load the seccomp profile"):
        runner.execute("", policy=file, backend="bubblewrap")


def test_a_guard_that_a_back_end_lacks_is_refused_by_name(policy, e2b, tmp_path):
    with pytest.raises(runner.Refusal, match="e2b cannot enforce read_only_root"):
        runner.execute("", policy=policy("sandbox: {security: {read_only_root: true}}"))
    assert not e2b.created
    limits = Limits(GIB, seccomp="unconfined", guards=["seccomp"])
    with pytest.raises(runner.Refusal, match="bubblewrap cannot enforce seccomp"):
        backends.choose("bubblewrap", Requirements(limits, hidden=[], checkout=None, cache=tmp_path))


def test_only_a_flag_beats_a_policy_and_a_repository_may_not_name_one(policy, tmp_path, monkeypatch):
    monkeypatch.setenv("RUNNER_POLICY", str(policy("sandbox: {resource_limits: {max_cpu: 1, max_memory: 1g}}")))
    monkeypatch.setenv("RUNNER_MEMORY", "8g")
    settings = Layers.read(tmp_path, {"cpus": 3}, tmp_path, tmp_path / "config.toml").merge(trusted=False)
    assert settings.memory == GIB
    assert settings.cpus == 3
    assert runner.execute("").limits["memory"]["value"] == GIB
    assert runner.execute("", memory="2g").limits["memory"]["value"] == 2 * GIB
    (tmp_path / "runner.toml").write_text("policy = 'policy.yaml'")
    with pytest.raises(runner.UsageError, match="may not name a policy"):
        Layers.read(tmp_path, {}, tmp_path, tmp_path / "config.toml")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("sandbox: {provider: freestyle}", "'freestyle' is not supported yet"),
        ("sandbox: {provider: cloud}", "'cloud' is not known"),
        (
            "sandbox: {resource_limits: {max_memroy: 1g}}",
            "sandbox.resource_limits.max_memroy .* rename it to max_memory",
        ),
        ("sandbox: {max_cpu: 1}", "move it under sandbox.resource_limits"),
        ("provider: docker", "move it under sandbox"),
        ("sandbox: {resource_limits: {max_memory: 2048}}", "max_memory: 2048 bytes is too little"),
        ("sandbox: {resource_limits: {max_cpu: yes}}", "max_cpu: it is not an amount"),
        ("sandbox: {resource_limits: {max_cpu: many}}", "max_cpu: .* not 'many'"),
        ("sandbox: {resource_limits: {max_execution_time: -1}}", "not a duration"),
        ("sandbox: {network: {allow_outbound: true}}", "allowed_domains"),
        ("sandbox: {network: {allow_outbound: maybe}}", "true or false"),
        ("sandbox: {network: {allowed_domains: [[a]]}}", "nested values"),
        ("sandbox: {security: {seccomp_profile: strict}}", "'strict' is no known profile"),
        ("sandbox:\n  region: a\n  region: b", "line 3: region is set twice"),
        ("sandbox:\n\tregion: a", "line 2"),
        ("sandbox: !!python/object/apply:os.getpid []", "line 1"),
        ("sandbox: {resource_limits: {max_disk: }}", "max_disk: it has no value"),
        ("sandbox: [a]", "not a table"),
        ("# nothing", "sets nothing"),
        ("sandbox: {region: }", "sets nothing"),
        ("[a]", "the top level is not a table"),
        ("sandbox: {1: a}", "sandbox.1 is not a known key"),
        ("sandbox: {region: [1]}", "sandbox.region: .* not 1"),
        ("sandbox: {provider: &a [*a]}", "nested values"),
    ],
)
def test_a_bad_policy_is_refused_by_name(policy, text, said):
    with pytest.raises(runner.UsageError, match=rf"policy\.yaml: .*{said}"):
        read_policy(policy(text))
