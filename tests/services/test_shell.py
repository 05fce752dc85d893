"""`runner shell` without a terminal."""

import os
import random
import re
import socket
import subprocess
from pathlib import Path

import pytest

from evals.rig import RUNNER
from runner.errors import UsageError
from runner.features.demo.model import Shell, hand_off
from runner.features.shell.publish import Published, refuse_taken
from runner.process import wait_until

ECHO = """
import socketserver, sys
class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.read())
server = socketserver.ThreadingTCPServer(("127.0.0.1", int(sys.argv[1])), Echo)
print("listening", flush=True)
server.serve_forever()
"""


def echoed(port, data):
    with socket.create_connection(("127.0.0.1", port), 60) as connection, connection.makefile("rb") as answer:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        return answer.read()


def processes_with(word):
    found = subprocess.run(["pgrep", "-f", word], capture_output=True, text=True)
    return found.stdout.split()


@pytest.mark.promise(2, 10)
@pytest.mark.parametrize("name", ["bubblewrap", "docker", "sbx"])
def test_streams_ports_and_services_work_and_recovery_removes_a_killed_shell(rig, on_engine, name):
    sandboxes_left = on_engine(name)
    mark = f"mark-{os.urandom(6).hex()}"
    rig.commit({"echo.py": ECHO})
    script = f'python3 echo.py 8000 {mark} & while read -r line; do echo "out $line"; echo "err $line" >&2; done'
    published = ["--publish", "0:8000", "--publish", "0:9000", "--publish", "0:8001"]
    arguments = ["--service", f"python3 echo.py 9000 {mark}", *published, "--", "sh", "-c", script]
    child = rig.spawn("shell", *arguments, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    notices = (match for line in child.stderr if (match := re.match(r"published: 127.0.0.1:(\d+)", line)))
    own, service, unused = (int(next(notices)[1]) for _ in range(3))
    assert child.stdout.readline() == "listening\n"
    for line in ("one", "two"):  # each is answered before the next is sent
        print(line, file=child.stdin, flush=True)
        assert child.stdout.readline() == f"out {line}\n"
        assert child.stderr.readline() == f"err {line}\n"

    data = random.Random(1).randbytes(2 << 20)
    assert echoed(own, data) == data
    assert echoed(service, data) == data
    with socket.create_connection(("127.0.0.1", unused), 60) as connection:
        assert connection.recv(1) == b""
    assert re.findall(rf"(\w+):{own:04X} 0+:0000 0A", Path("/proc/net/tcp").read_text()) == ["0100007F"]

    assert processes_with(mark)
    child.kill()
    child.wait()
    assert rig.runner("recover").code == 0
    (record,) = rig.records()
    assert record["outcome"] == "cancelled"
    assert {(box["role"], box["removed"]) for box in record["sandboxes"]} == {("shell", True), ("service", True)}
    assert sandboxes_left() == []
    assert wait_until(lambda: not processes_with(mark), 15)
    assert not list(rig.state.glob("private/*"))


def test_a_command_gets_exact_bytes_and_gives_its_own_code(rig):
    data = random.Random(2).randbytes(5 << 20)
    done = rig.runner("shell", "--", "sh", "-c", 'cat; printf "%s" "$1" >&2; exit 42', "sh", "--json -- $x", stdin=data)
    assert (done.code, done.err) == (42, "--json -- $x")
    assert os.fsencode(done.out) == data

    missing = rig.runner("shell", "--no-setup", "--service", "true", "--", "no-such-program")
    assert missing.code == 127
    assert "no-such-program: not found" in missing.err
    assert re.search("ended before it was ready.*keeps running", missing.err)

    (rig.repo / "a.txt").write_text("draft\n")
    endless = (*RUNNER, "shell", "--include-dirty", "--", "sh", "-c", "cat a.txt; yes")
    piped = rig.run("bash", "-c", '"$@" | head -n 2; echo "${PIPESTATUS[0]}"', "bash", *endless)
    assert piped.out == "draft\ny\n141\n"

    late = rig.runner("shell", "--timeout", "0.2", "--", "sleep", "60")
    assert late.code == 124
    assert "--timeout" in late.err
    assert rig.runner("show", "last", "--json").json["error"]["code"] == "no_such_run"
    assert not list(rig.state.glob("private/*"))


@pytest.mark.promise(1, 3)
def test_it_shows_a_result_with_its_environment_and_no_login_and_keeps_nothing(rig):
    setup = "mkdir -p build; cp a.txt build/made; echo ${#REGISTRY_TOKEN} >> build/made"
    options = ("--setup", setup, "--env", "PASSED", "--setup-env", "REGISTRY_TOKEN")
    env = {"PASSED": "by-the-user", "REGISTRY_TOKEN": "made-up-token"}
    run = rig.start(Shell("echo two > a.txt"), hand_off("a.txt"), args=options, env=env)
    look = b"cat a.txt build/made; echo $PASSED$REGISTRY_TOKEN; echo three > a.txt; git commit -qam more"
    look += b"; ls /sandbox; find /sandbox /home -name auth.json"
    done = rig.runner("shell", "last", stdin=look, env=env)
    assert done.out.startswith("two\ntwo\n0\nby-the-user\n"), done
    assert "codex" not in done.out
    assert "auth.json" not in done.out
    assert rig.git("show", f"{run['branch']}:a.txt") == "two"
    assert rig.runner("show", "last", "--json").json["id"] == run["id"]

    (rig.repo / "a.txt").write_text("draft\n")
    look = ("--", "sh", "-c", "pwd; cat ../a.txt; tail -n 1 build/made; echo $REGISTRY_TOKEN")
    in_folder = ("--setup", setup.replace("a.txt", "app.py"), "--setup-env", "REGISTRY_TOKEN", "--trusted")
    assert rig.runner("shell", *in_folder, *look, cwd=rig.repo / "src", env=env).out == "/workspace/src\none\n13\n\n"


@pytest.mark.promise(2)
def test_a_strangers_code_keeps_its_limits_in_a_shell(rig):
    (rig.folder / "private").mkdir()
    rig.commit({"runner.toml": f"env = ['PASSED']\nro = ['{rig.folder / 'private'}']\n"})
    rig.git("checkout", "-qb", "theirs")
    rig.commit({"a.txt": "theirs\n"})
    rig.git("checkout", "-q", "main")
    assert rig.runner("trust").code == 0
    rig.env["PASSED"] = "by-the-user"
    own = rig.commit({"later.txt": "not theirs to read\n"})
    look = ("--", "sh", "-c", f"echo $PASSED; ls -d {rig.folder}/private; git cat-file -t {own}")
    assert rig.runner("shell", *look).out == f"by-the-user\n{rig.folder}/private\ncommit\n"

    rig.model.script(Shell("echo two > a.txt"), hand_off("a.txt"))
    untrusted = ("--base", "theirs", "--memory", "1g", "--json")
    run = rig.runner("start", "--untrusted", "--auth", "broker", *untrusted, "Do it").json
    check = rig.runner("check", "--verify", "true", "--no-proof", *untrusted).json
    for record in (run, check):
        before = {found["id"] for found in rig.records()}
        done = rig.runner("shell", record["id"], *look)
        assert done.out == "\n", done
        (opened,) = (found for found in rig.records() if found["id"] not in before)
        assert not opened["trusted"]
        assert opened["start_commit"] == record["result_commit"]
        assert opened["sandboxes"][0]["limits"]["memory"]["value"] == 1 << 30
    assert "untrusted" in rig.runner("report", opened["id"]).out


@pytest.mark.promise(6)
def test_a_failed_set_up_can_be_tried_by_hand_with_its_hosts_alone(rig):
    with socket.create_server(("127.0.0.1", 0)) as registry, socket.create_server(("127.0.0.1", 0)) as other:
        ports = [listener.getsockname()[1] for listener in (registry, other)]
        options = ["--trusted", "--setup", "touch made; echo no compiler; false", "--service", "./made"]
        options += ["--setup-allow-host", f"localhost:{ports[0]}", "--allow-host", f"localhost:{ports[1]}"]
        failed = rig.runner("shell", *options, "--", "echo", "started")
        assert (failed.code, failed.out) == (1, "")
        assert "no compiler" in failed.err
        advised = re.search(r"runner (shell \S+ --no-setup)", failed.err)[1].split()

        look = 'test -e made && echo made; for port; do (: <>/dev/tcp/127.0.0.1/$port) 2>&- && echo "$port"; done'
        done = rig.runner(*advised, "--", "bash", "-c", look, "bash", *map(str, ports))
    assert done.out == f"{ports[0]}\n", done
    assert re.search("no service is running.*exited with 127.*--ro", done.err)


def test_bad_arguments_name_the_fix_and_create_nothing(rig):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, code, fix in [
            (("ls", "src"), 2, "after --"),
            (("--publish", str(taken.getsockname()[1])), 3, "--publish 0:"),
            (("last", "--base", "main"), 2, "leave out"),
        ]:
            done = rig.runner("shell", *arguments)
            assert (done.code, fix in done.err) == (code, True), done
    assert rig.records() == []


@pytest.mark.parametrize("text", ["", "0", "70000", "80:", "0.0.0.0:80:80", "http", "-1", "٨٠"])
def test_only_ports_can_be_published(text):
    with pytest.raises(UsageError, match="not a port"):
        Published.parse(text)


def test_a_port_that_leads_to_the_host_cannot_be_published():
    refuse_taken([Published.parse("5432:8000")], ["localhost:5432", "example.com:8000"])
    with pytest.raises(UsageError, match="localhost:5432"):
        refuse_taken([Published.parse("5432")], ["localhost:5432"])
    with pytest.raises(UsageError, match="proxy"):
        refuse_taken([Published.parse("0:3128")], [])
