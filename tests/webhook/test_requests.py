"""What the server takes, what it refuses, and what it answers."""

import json
import socket
import stat
import sys
from pathlib import Path

import jsonschema
import pytest

from evals.rig import ROOT
from runner.features.demo.model import Pause, Shell, hand_off
from runner.features.webhook.access import find_token

EDIT = (Shell("echo two > a.txt"), hand_off("a.txt"))
TASKS = "/webhook/agent-task"


def error_of(reply):
    return reply.status, reply.json()["error"]["code"]


def test_a_task_is_accepted_run_recorded_reported_and_announced(rig, serve, receiver):
    rig.model.script(*EDIT)
    server = serve("--trusted", "--verify", "grep -q two a.txt", "--notify", receiver.url)
    assert server.url.startswith("http://127.0.0.1:")
    rig.commit({"later.txt": "made after the server started\n"})
    task = "--trusted $(touch pwned) <script>alert(1)</script>"

    reply = server.submit(task, key="one")
    run_id = reply.json()["id"]
    assert reply.status == 202
    assert reply.headers["location"] == f"/runs/{run_id}"
    again = server.submit(task, key="one", wait=True)
    record = again.json()
    assert again.status == 200
    assert again.headers["idempotent-replayed"] == "true"
    assert record["id"] == run_id
    assert record["outcome"] == "verified"
    assert record["task"] == task
    assert record["base_commit"] == rig.git("rev-parse", "HEAD")
    assert rig.git("show", f"{record['branch']}:a.txt") == "two"
    assert record == server.status(run_id) == rig.runner("show", run_id, "--json").json
    jsonschema.validate(record, json.loads((ROOT / "schemas/run.schema.json").read_text()))
    assert [request.json() for request in receiver.requests] == [record]

    page, markdown = (server.send("GET", f"/runs/{run_id}/report{query}") for query in ("", "?format=markdown"))
    assert page.headers["content-type"].startswith("text/html")
    assert b"&lt;script&gt;" in page.data
    assert markdown.data.decode() == rig.runner("report", run_id, "--format", "markdown").out
    assert error_of(server.submit("Another task", key="one")) == (409, "key_reused")
    assert server.cancel(run_id).json()["outcome"] == "verified"

    assert rig.runner("clean", run_id, "--evidence").code == 0
    assert error_of(server.submit(task, key="one")) == (410, "run_removed")
    assert not rig.records()
    assert server.token not in server.log
    assert "made-up-secret-path" not in server.log


def test_no_route_answers_without_the_token(rig, serve):
    server = serve("--trusted")
    document = server.send("GET", "/openapi.json").json()
    routes = [(method.upper(), path) for path, methods in document["paths"].items() for method in methods]
    assert {("POST", TASKS), ("POST", "/exec"), ("POST", "/runs/{run_id}/cancel")} < set(routes)
    assert all(operation["security"] for methods in document["paths"].values() for operation in methods.values())
    for method, path in [*routes, ("GET", "/openapi.json"), ("GET", "/nothing")]:
        for wrong in (None, "Bearer ", f"Bearer {server.token}x", f"Basic {server.token}", "Bearer é", server.token):
            reply = server.send(method, path, {"task": "x"}, headers={"authorization": wrong})
            assert error_of(reply) == (401, "unauthorized"), (method, path, wrong)
    assert server.send("GET", "/runs").json() == [] == rig.records()


def test_bad_requests_are_refused_by_name_and_queue_nothing(rig, serve):
    server = serve("--trusted", "--max-body", "10k")
    for name in ("trusted", "allow_host", "ro", "workspace", "repo", "base", "branch", "verify", "notify", "auth"):
        reply = server.submit("Do it", **{name: "x"})
        assert error_of(reply) == (422, "bad_request")
        assert repr(name) in reply.json()["error"]["message"]
    malformed = [
        b"",
        b"task=x",
        b"[]",
        b"{}",
        b'{"task": 5}',
        b'{"task": " "}',
        b'{"task": "a\\u0000"}',
        b"\xff\xfe\xfd",
    ]
    malformed += [b'{"task": "x", "\\ud800": 1}', b'{"task": "x", "wait": -1}', b"[" * 9000]
    for body in malformed:
        reply = server.send("POST", TASKS, body)
        assert reply.status in (400, 422), body
        assert reply.json()["error"]["message"], body
    large = json.dumps({"task": "x" * 11_000}).encode()
    assert error_of(server.send("POST", TASKS, large)) == (413, "body_too_large")
    assert error_of(server.send("POST", TASKS, iter([large[:6000], large[6000:]]))) == (413, "body_too_large")
    assert error_of(server.submit("x", key="k" * 256)) == (422, "bad_request")
    assert error_of(server.send("GET", TASKS)) == (405, "method_not_allowed")
    assert server.send("GET", "/runs").json() == [] == rig.records()
    assert "Traceback" not in server.log


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_token_file_is_read_as_it_was_saved_and_beats_the_variable(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("RUNNER_SERVE_TOKEN", "another-made-up-token")
    (tmp_path / "saved").write_bytes("made-up-token-0123456789 \r\n".encode(encoding))
    assert find_token(tmp_path / "saved", tmp_path) == ("made-up-token-0123456789", tmp_path / "saved")


def test_a_full_queue_says_429_and_cancelling_makes_room_and_saves_work(rig, serve):
    rig.model.script(Shell("echo two > a.txt; touch ready"), Pause(170))
    server = serve("--trusted", "--max-queue", "2")
    running = server.accepted("First")
    rig.wait_for_file("ready")
    second = server.accepted("Second", key="second")
    as_powershell_and_curl_send_it = json.dumps({"task": "Third", "wait": "200ms"}).encode("utf-8-sig")
    form = {"content-type": "application/x-www-form-urlencoded"}
    waited = server.send("POST", TASKS, as_powershell_and_curl_send_it, headers=form)
    assert waited.status == 202
    assert waited.json()["state"] == "queued"
    third = waited.json()["id"]

    full = server.submit("Fourth", key="fourth")
    assert error_of(full) == (429, "queue_full")
    assert full.headers["retry-after"]
    assert server.accepted("Second", key="second") == second
    assert error_of(server.send("GET", f"/runs/{second}/report")) == (409, "no_run")
    assert server.cancel(second).json()["outcome"] == "cancelled"
    fourth = server.accepted("Fourth", key="fourth")
    assert [one["id"] for one in server.send("GET", "/runs").json()] == [running, third, fourth]

    assert [server.cancel(run_id).status for run_id in (third, fourth)] == [200, 200]
    record = server.cancel(running, "?wait=true").json()
    assert record["outcome"] == "cancelled"
    assert rig.git("show", f"{record['branch']}:a.txt") == "two"
    assert len(rig.records()) == 1


def test_with_no_token_given_a_private_one_is_made_and_kept(rig, serve):
    first = serve("--trusted", "--jobs", "4", env={})
    file = Path(first.facts["token_file"])
    token = file.read_text().strip()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert len(token) > 40
    assert first.facts["jobs"] == 1
    assert any("--auth lease" in warning for warning in first.facts["warnings"])
    assert rig.runner("serve", "--trusted", "--port", "0", "--json").json["error"]["code"] == "already_serving"
    first.process.terminate()
    assert first.process.wait(30) == 0
    assert first.process.stdout.read() == ""

    second = serve("--trusted", env={}, cwd=rig.repo / "src")
    assert second.send("GET", "/runs").status == 401
    second.token = token
    assert second.send("GET", "/runs").status == 200


@pytest.mark.parametrize(
    ("args", "token", "code"),
    [((), "x" * 20, "untrusted"), (("--trusted",), "", "bad_token"), (("--trusted",), "x" * 20, "cannot_listen")],
)
def test_a_server_that_could_not_work_does_not_start(rig, args, token, code):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        _, port = taken.getsockname()
        done = rig.runner("serve", "--json", "--port", str(port), *args, env={"RUNNER_SERVE_TOKEN": token})
    assert done.json["error"]["code"] == code


def test_without_the_extra_the_command_says_what_to_install(rig):
    hide = "import sys; sys.modules.update(dict.fromkeys(['fastapi', 'uvicorn', 'starlette', 'anyio']))"
    done = rig.run(sys.executable, "-c", f"{hide}; from runner.cli import main; main(['serve', '--json'])")
    assert done.code == 3
    assert "[serve]" in done.json["error"]["fix"]
