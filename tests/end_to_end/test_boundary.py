"""What a guest can see, reach and use."""

import base64
import json
import os
import socket
import sys
from pathlib import Path

import pytest
import trustme

from runner.features.demo.loopback import LoopbackServer, Reply
from runner.features.demo.model import Shell, hand_off

EMPTY = ("--allow-empty",)


class Site(LoopbackServer):
    def answer(self, request):
        return Reply(200, b"served\n")


def observe(rig, script, *args, **options):
    record = rig.start(Shell(script), hand_off(), args=(*EMPTY, *args), **options)
    assert record["outcome"] == "unverified", record["reason"]
    assert record["exit_code"] == 0
    return record, rig.first_output


def sandbox_of(record, role):
    return next(sandbox for sandbox in record["sandboxes"] if sandbox["role"] == role)


def write(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


@pytest.mark.promise(2, 3, 12)
def test_the_guest_sees_only_what_was_granted(rig):
    docs = rig.folder / "docs, etc: é"
    write(docs / "guide", "granted")
    hidden = [rig.home, rig.login, rig.repo, rig.state, "/etc/shadow", "/root", "/run", "$CODEX_HOME/config.toml"]
    script = f"""
        for path in {" ".join(map(str, hidden))}; do [ -e $path ] && echo VISIBLE $path; done
        for p in '{docs}/guide' /usr/x /x /sandbox/objects/x /sandbox/codex/x; do touch "$p" && echo WRITABLE; done
        cat '{docs}/guide'; echo; stat -c 'mode %a' $CODEX_HOME/auth.json; grep -E 'CapEff|NoNewPrivs' /proc/self/status
        id -u; env; cat /proc/[0-9]*/cmdline; echo "passed ${{#MY_TOKEN}}"
        pgrep -f 'early-bir[d]' || echo setup ended"""
    setup = "test ! -e $CODEX_HOME/auth.json && touch $CODEX_HOME/config.toml; (exec -a early-''bird sleep 600) &"
    env = {"HOST_ONLY": "host-value", "SSH_AUTH_SOCK": "/run/agent", "MY_TOKEN": "made-up-secret-value"}
    record, seen = observe(rig, script, "--ro", docs, "--env", "MY_TOKEN", "--setup", setup, env=env)
    for forbidden in ("VISIBLE /", "WRITABLE\n", "host-value", "SSH_AUTH_SOCK", "-m\0runner"):
        assert forbidden not in seen
    for expected in ("granted\n", "mode 600", "CapEff:\t0000000000000000", "NoNewPrivs:\t1", "\n1000\n", "passed 20"):
        assert expected in seen
    assert seen.endswith("setup ended\n")
    assert {"source": str(docs), "target": str(docs), "mode": "ro"} in sandbox_of(record, "agent")["mounts"]
    assert not any(b"made-up-secret-value" in path.read_bytes() for path in Path(record["run_dir"]).iterdir())


@pytest.mark.promise(4, 6)
def test_the_network_is_closed_but_for_each_phases_own_hosts(rig):
    with Site() as for_agent, Site() as for_setup, Site() as closed:

        def reaches(port):
            return f"curl -sf http://127.0.0.1:{port}/ || curl -sf --noproxy '' http://127.0.0.1:{port}/"

        script = f"""
            {reaches(for_agent.port)}; {reaches(for_setup.port)}; {reaches(closed.port)}; {reaches(rig.account.port)}
            curl -s http://blocked.invalid/"""
        hosts = ("--allow-host", f"localhost:{for_agent.port}", "--setup-allow-host", f"127.0.0.1:{for_setup.port}")
        setup = f"{reaches(for_setup.port)} && ! ({reaches(for_agent.port)})"
        token_endpoint = ("--allow-host", f"127.0.0.1:{rig.account.port}")
        record, seen = observe(rig, script, *hosts, *token_endpoint, "--setup", setup)
    assert seen == "served\nThe sandbox blocked blocked.invalid:80: it is not on the allow list.\n"
    assert len(for_agent.requests) == 1
    assert len(for_setup.requests) == 1
    assert closed.requests == []
    assert rig.account.requests == []
    assert {"blocked.invalid:80", f"127.0.0.1:{closed.port}"} <= set(record["network"]["blocked"])
    assert any("--allow-host" in warning for warning in record["warnings"])
    log = [json.loads(line) for line in Path(record["run_dir"], "network.jsonl").read_text().splitlines()]
    assert {(entry["phase"], entry["allowed"]) for entry in log} >= {("setup", True), ("agent", False)}


def test_a_company_proxy_is_chained_to_and_its_authority_passed_without_its_secrets(rig):
    authority = trustme.CA()
    (rig.folder / "ca.pem").write_bytes(authority.private_key_pem.bytes() + authority.cert_pem.bytes())
    with Site() as proxy:
        env = {"http_proxy": f"http://me:made-up@127.0.0.1:{proxy.port}", "SSL_CERT_FILE": str(rig.folder / "ca.pem")}
        # An address from the documentation range, which only the test's own proxy is ever asked for.
        script = "curl -s http://192.0.2.1/x; env; tail -n 30 $NODE_EXTRA_CA_CERTS; grep -c PRIVATE $SSL_CERT_FILE"
        _, seen = observe(rig, script, "--allow-host", "192.0.2.1", env=env)
    [request] = proxy.requests
    assert request.path == "http://192.0.2.1/x"
    assert request.headers["proxy-authorization"] == f"Basic {base64.b64encode(b'me:made-up').decode()}"
    assert seen.startswith("served\n")
    assert "NODE_USE_ENV_PROXY=1" in seen
    assert "made-up" not in seen
    bundle_end, _, private_keys = seen.rstrip().rpartition("\n")
    assert bundle_end.endswith(authority.cert_pem.bytes().decode().strip())
    assert private_keys == "0"


@pytest.mark.promise(2)
def test_the_users_own_toolchains_run_without_the_credentials_beside_them(rig):
    home = rig.home
    write(home / ".pyenv/versions/9/bin/snake", "#!/bin/sh\necho snake 9\n", 0o755)
    write(home / ".pyenv/shims/snake", f"#!/bin/sh\nexec {home}/.pyenv/versions/9/bin/snake\n", 0o755)
    write(home / ".local/share/uv/tools/lint/bin/lint", "#!/bin/sh\necho lint 3\n", 0o755)
    (home / ".local/bin").mkdir()
    (home / ".local/bin/lint").symlink_to("../share/uv/tools/lint/bin/lint")
    write(home / ".cargo/bin/crab", "#!/bin/sh\necho crab 2\n", 0o755)
    secrets = [home / ".cargo/credentials.toml", home / ".local/share/keyrings/x", home / ".npmrc", home / "key"]
    for path in secrets:
        write(path, "made-up-credential")
    (home / ".cargo/bin/key").symlink_to(home / "key")
    path = f"{home}:{home}/.pyenv/shims:{home}/.local/bin:{home}/.cargo/bin:/usr/bin:/bin"
    script = f"bash -lc 'snake; lint; crab'; cat {' '.join(map(str, secrets))} 2>/dev/null"
    _, seen = observe(rig, script, env={"PATH": path})
    assert seen == "snake 9\nlint 3\ncrab 2\n"


@pytest.mark.promise(7)
def test_an_editable_install_imports_the_result_and_not_the_main_checkout(rig):
    rig.commit({".gitignore": ".venv\n__pycache__\n"})
    rig.run(sys.executable, "-m", "venv", "--without-pip", ".venv")
    (next(rig.repo.glob(".venv/lib/*/site-packages")) / "project.pth").write_text(f"{rig.repo}/src\n")
    check = ("--verify", "cd / && python -c 'import app' | grep changed")
    steps = (Shell("echo 'print(\"changed\")' > src/app.py"), hand_off("src/app.py"))
    assert rig.start(*steps, args=check, env={"PATH": f"{rig.repo}/.venv/bin:/usr/bin"})["outcome"] == "verified"


@pytest.mark.promise(12)
def test_limits_hold_and_the_record_says_by_what(rig):
    hog = "python3 -c 'import time; x = b\"x\" * (900 << 20); time.sleep(30)'"
    record = rig.start(hand_off(), args=(*EMPTY, "--memory", "500m", "--cpus", "1", "--verify", hog))
    assert record["outcome"] == "checks_failed"
    [check] = record["checks"]
    assert check["exit_code"] == 137
    assert any("memory limit" in warning for warning in record["warnings"])
    limits = sandbox_of(record, "verify")["limits"]
    assert limits["memory"]["value"] == 500 << 20
    assert limits["cpus"]["value"] == 1
    assert all(limit["enforced"] for limit in limits.values())
    assert all(limit["mechanism"] != "none" for limit in limits.values())


@pytest.mark.promise(2)
def test_mounts_that_would_show_secrets_or_sockets_are_refused_all_at_once(rig):
    (rig.folder / "sockets").mkdir()
    (rig.folder / "alias").symlink_to(rig.home)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(rig.folder / "sockets/agent"))
        causes = {
            rig.home: "is your home",
            rig.folder / "alias": "is your home",
            rig.codex_home: "is your Codex home",
            rig.folder: "holds your home",
            rig.folder / "sockets": "the socket",
            "missing": "does not exist",
        }
        done = rig.runner("start", "--trusted", "--json", *(f"--ro={path}" for path in causes), "Task")
    assert done.code == 3
    assert not rig.state.exists()
    for cause, problem in zip(causes.values(), done.json["error"]["problems"], strict=True):
        assert cause in problem["message"]
        assert problem["fix"]


def test_named_settings_instructions_and_skills_reach_the_guest_read_only(rig):
    skill = rig.home / ".agents/skills/house-style"
    skill.mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\ndescription: Made-up house style\n---\nUse tabs.")
    (rig.codex_home / "AGENTS.md").write_text("Always answer in rhyme.")
    (rig.codex_home / "config.toml").write_text('model_verbosity = "high"\n')
    named = ("--skill", "house-style", "--instructions", "~/.codex/AGENTS.md", "--codex-config", "model_verbosity")
    rig.start(Shell("touch ~/.agents/skills/house-style/x"), hand_off(), args=named)
    [conversation] = rig.model.conversations.values()
    assert "Made-up house style" in str(conversation.request)
    assert "in rhyme" in conversation.messages[-1]
    assert conversation.request["text"]["verbosity"] == "high"
    assert "Read-only" in rig.first_output
    assert os.listdir(skill) == ["SKILL.md"]
    assert rig.runner("start", "--trusted", "--codex-config", "web_search=live", "Task").code == 2
