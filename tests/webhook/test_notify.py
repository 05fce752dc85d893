"""`--notify`, against a listener that stands in for Slack."""

import base64
import json
import socket
import ssl
import threading

import pytest
import trustme

from runner.features.demo.loopback import Reply
from runner.features.demo.model import Shell, hand_off
from runner.models import AuthRecord, Handoff, RunRecord
from runner.pipeline.phases.notify import deliver, message_for

HOSTILE = "<!channel> <@U123> @here <https://example.com|click> & *bold*"
SECRET = "made-up-secret-path"


def record_of(task):
    fields = {"id": "0101-0000-abcd", "state": "finished", "outcome": "verified", "run_dir": "/runs/0101-0000-abcd"}
    return RunRecord(task=task, auth=AuthRecord(mode="none"), **fields)


def test_in_a_slack_message_other_peoples_words_stay_text():
    record = record_of(HOSTILE)
    claims = {"changed_files": [], "checks": [], "evidence": [], "open_items": []}
    record.handoff = Handoff(run_id=record.id, status="done", summary=HOSTILE, **claims)
    record.reason = HOSTILE
    record.branch = HOSTILE
    record.changed_files = [HOSTILE]
    message = message_for("https://example.com", "slack", record)
    assert message["text"] == f"verified: run {record.id}"
    texts = [block["text"] for block in message["blocks"]]
    assert {text["type"] for text in texts} == {"plain_text"}
    assert sum("&lt;!channel&gt; &lt;@U123&gt;" in text["text"] for text in texts) == 5
    assert "<" not in json.dumps(message)


def test_a_failed_notification_changes_no_verdict_and_gives_no_url_away(rig, receiver):
    receiver.replies = [Reply(404, f"no such hook: {receiver.url}".encode())]
    rig.model.script(Shell("env; echo two > a.txt"), hand_off("a.txt"))
    arguments = ("start", "--trusted", "--json", "--verify", "true", "--notify", receiver.url, "Do it")
    arguments += ("--notify-format", "slack")
    dry = rig.runner(*arguments, "--dry-run")
    done = rig.runner(*arguments)
    assert done.code == 0
    assert done.json["outcome"] == "verified"
    assert "not delivered: the answer was HTTP 404" in done.err
    assert [request.json()["text"] for request in receiver.requests] == [f"verified: run {done.json['id']}"]
    assert SECRET not in dry.out + done.out + done.err + "".join(rig.outputs)
    assert not [path for path in rig.state.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("url", "form", "is_slack"),
    [
        ("https://hooks.slack.com/services/a", "auto", True),
        ("https://hooks.slack.com/services/a", "json", False),
        ("https://hooks.slack.com.example.com/hooks.slack.com", "auto", False),
        ("https://chat.example.com/a", "slack", True),
    ],
)
def test_the_format_goes_by_the_host_unless_it_is_given(url, form, is_slack):
    assert ("blocks" in message_for(url, form, record_of("Do it"))) == is_slack


def test_recovering_a_run_to_the_same_verdict_does_not_announce_it_again(rig, receiver):
    record = rig.start(Shell("cp $CODEX_HOME/auth.json leaked"), hand_off("leaked"), args=("--notify", receiver.url))
    for way_out in ((), ("--abandon",)):
        rig.runner("recover", record["id"], *way_out)
    assert [request.json()["state"] for request in receiver.requests] == ["preserved", "finished"]
    assert not any(token.encode() in request.body for token in rig.tokens for request in receiver.requests)


def test_a_long_task_fits_into_slacks_limit_once_it_is_escaped():
    blocks = message_for("https://example.com", "slack", record_of("&" * 100_000))["blocks"]
    assert 2000 < max(len(block["text"]["text"]) for block in blocks) <= 3000


def test_a_busy_receiver_is_tried_again_and_gets_the_login_in_the_url(receiver):
    receiver.replies = [Reply(503)]
    assert deliver(receiver.url.replace("//", "//bot:p%40ss@"), {"a": 1}) is None
    assert [request.json() for request in receiver.requests] == [{"a": 1}] * 2
    _, second_try = receiver.requests
    assert second_try.headers["authorization"] == "Basic " + base64.b64encode(b"bot:p@ss").decode()


@pytest.mark.parametrize("status", [307, 429])
def test_neither_a_redirect_nor_a_long_pause_is_followed(receiver, status):
    receiver.replies = [Reply(status, headers={"location": f"{receiver.url}/elsewhere", "retry-after": "3600"})]
    assert deliver(receiver.url, {}) == f"the answer was HTTP {status}"
    assert len(receiver.requests) == 1


def test_a_silent_receiver_is_given_up(receiver):
    receiver.answering.clear()
    assert deliver(receiver.url, {}, deadline_s=0.3) == "no answer in 0.3s"


def test_no_failure_quotes_the_url():
    with socket.socket() as ours_but_not_listening:
        ours_but_not_listening.bind(("127.0.0.1", 0))
        _, port = ours_but_not_listening.getsockname()
        assert deliver(f"http://127.0.0.1:{port}/{SECRET}", {}, deadline_s=1.5) == "no connection could be made"
    assert deliver(f"http://127.0.0.1:{SECRET}/", {}) == "ValueError"


def test_the_hosts_proxy_is_used(receiver, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{receiver.port}")
    monkeypatch.setenv("no_proxy", "localhost")
    assert deliver("http://hooks.example.invalid/abc", {}) is None
    assert [request.path for request in receiver.requests] == ["http://hooks.example.invalid/abc"]


def test_https_is_verified_against_the_hosts_authorities(tmp_path, monkeypatch):
    authority = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    received = []
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    def answer_twice():
        for _ in range(2):
            try:
                connection, _ = listener.accept()
                with context.wrap_socket(connection, server_side=True) as peer, peer.makefile("rb") as lines:
                    while lines.readline().strip():
                        pass
                    received.append(json.loads(lines.read(2)))
                    peer.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
            except OSError:
                continue

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer_twice, daemon=True).start()
        _, port = listener.getsockname()
        url = f"https://127.0.0.1:{port}/"
        assert "TLS failed" in deliver(url, {})
        assert not received
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert deliver(url, {}) is None
        assert received == [{}]
