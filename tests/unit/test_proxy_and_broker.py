"""The gateway and the broker on the wire, against listeners that these tests start."""

import contextlib
import ipaddress
import json
import socket
import ssl
import threading

import pytest
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.agents.codex.credentials import CodexCredentials
from runner.credentials import broker as broker_module
from runner.credentials import broker_rules
from runner.credentials.broker import Broker
from runner.credentials.wire_formats import WIRE_FORMATS
from runner.egress import gateway as gateway_module
from runner.egress.gateway import Gateway
from runner.egress.rules import HostRule, Policy
from runner.egress.upstream import Routes
from runner.features.demo.loopback import LoopbackServer, Reply

API_KEY = "made-up-api-key-0123456789abcdef"


class Upstream(LoopbackServer):
    reply = Reply(200, b"served")

    def answer(self, request):
        return self.reply


@pytest.fixture(scope="module")
def shared_upstream():
    with Upstream() as server:
        yield server


@pytest.fixture
def upstream():
    with Upstream() as server:
        yield server


@pytest.fixture(scope="module")
def login(tmp_path_factory):
    path = tmp_path_factory.mktemp("login") / "auth.json"
    path.write_text(json.dumps({"OPENAI_API_KEY": API_KEY}))
    return path


def broker_for(url, login, **options):
    return Broker(
        url, CodexCredentials(), login, **{"max_requests": None, "restricted": False, "routes": Routes(), **options}
    )


def connect(server):
    """The guest's end of a connection to a gateway's proxy, or to a broker behind a gateway."""
    guest, host = socket.socketpair()
    guest.settimeout(30)
    if isinstance(server, Gateway):
        server.serve(host, server.proxy_port)
    else:
        gateway = Gateway(Policy(), print, services={"broker": server.serve})
        gateway.serve(host, gateway.service_ports["broker"])
    return guest


def exchange(server, data):
    with connect(server) as guest:
        with contextlib.suppress(BrokenPipeError):
            guest.sendall(data)
            guest.shutdown(socket.SHUT_WR)
        return b"".join(iter(lambda: guest.recv(65536), b""))


def request(broker, *headers, target="/v1/responses", body="{}"):
    lines = [f"POST {target} HTTP/1.1", "host: x", f"authorization: Bearer {broker.key}", *headers]
    return "\r\n".join([*lines, f"content-length: {len(body)}", "", body]).encode()


@pytest.mark.promise(6)
def test_the_proxy_connects_to_the_address_that_it_checked_and_takes_one_request(upstream):
    lookups = []
    decisions = []
    host = f"site.invalid:{upstream.port}"

    def resolver(name):
        lookups.append(name)
        return [ipaddress.ip_address("127.0.0.1")]

    gateway = Gateway(Policy([HostRule.parse(host)]), decisions.append, resolver=resolver)
    two = f"GET http://{host}/a HTTP/1.1\r\nhost: other.invalid\r\n\r\nGET http://other.invalid/ HTTP/1.1\r\n\r\n"
    assert exchange(gateway, two.encode()).endswith(b"served")
    tunnelled = f"CONNECT {host} HTTP/1.1\r\nhost: x\r\n\r\nGET /b HTTP/1.1\r\nhost: {host}\r\n\r\n"
    assert exchange(gateway, tunnelled.encode()).endswith(b"served")
    assert [seen.path for seen in upstream.requests] == ["/a", "/b"]
    assert {seen.headers["host"] for seen in upstream.requests} == {host}
    assert len(lookups) == 2
    assert [decision.address for decision in decisions] == ["127.0.0.1"] * 2


PIECES = [
    b"CONNECT ",
    b"POST ",
    b"/v1/responses",
    b"http://",
    b"x.invalid:443",
    b" HTTP/1.1\r\n",
    b"host: x\r\n",
    b"\r\n",
]
PIECES += [b"authorization: Bearer x\r\n", b"content-length: 5\r\n", b"transfer-encoding: chunked\r\n", b"\0", b"\n"]


@settings(max_examples=80)
@given(data=st.lists(st.sampled_from(PIECES) | st.binary(max_size=6), max_size=12).map(b"".join))
def test_no_bytes_get_past_an_empty_policy_or_a_missing_key(shared_upstream, login, data):
    for server in (Gateway(Policy(), print), broker_for(f"http://127.0.0.1:{shared_upstream.port}", login)):
        reply = exchange(server, data)
        if reply:
            assert reply.startswith((b"HTTP/1.1 400", b"HTTP/1.1 401", b"HTTP/1.1 403"))
    assert shared_upstream.requests == []


@settings(max_examples=10)
@given(size=st.integers(140_000, 400_000), sent=st.integers(0, 40))
def test_oversized_and_slow_requests_are_cut_off(shared_upstream, login, size, sent):
    broker = broker_for(f"http://127.0.0.1:{shared_upstream.port}", login)
    with pytest.MonkeyPatch.context() as patch:
        for module in (gateway_module, broker_module):
            patch.setattr(module, "HEAD_TIMEOUT_S", 0.02)
        for server in (Gateway(Policy(), print), broker):
            assert exchange(server, request(broker, f"x: {'a' * size}")).startswith(b"HTTP/1.1 400")
            with connect(server) as guest:
                guest.sendall(request(broker)[:sent])
                assert guest.recv(12) == b"HTTP/1.1 400"
        patch.undo()
        patch.setattr(broker_module, "BODY_LIMIT", size - 1)
        assert exchange(broker, request(broker, body="a" * size)).startswith(b"HTTP/1.1 413")
    assert shared_upstream.requests == []


@given(
    st.lists(st.sampled_from(["/v1", "/responses", "/..", "/", "?", "%2f", "/files", "http://x", "#", ";"]), max_size=5)
)
def test_only_the_model_paths_are_admitted(parts):
    target = "".join(parts)
    try:
        admitted = broker_rules.admit(
            b"POST", target.encode(), [(b"authorization", b"Bearer key")], "key", WIRE_FORMATS["responses"]
        )
    except broker_rules.Rejected:
        admitted = None
    assert admitted == ("/responses" if target == "/v1/responses" else None)


@pytest.mark.promise(3)
def test_the_guests_auth_headers_are_replaced_and_no_credential_comes_back(upstream, login):
    broker = broker_for(f"http://127.0.0.1:{upstream.port}/base", login)
    upstream.reply = Reply(401, f"Bad key {API_KEY}".encode(), {"x-echo": API_KEY, "set-cookie": "a=b", "x-fine": "1"})
    forged = ("ChatGPT-Account-Id: x", "chatgpt_account_id: x", "Cookie: x", "OpenAI-Project: x", "X-Forwarded-Host: x")
    reply = exchange(broker, request(broker, *forged, "x-codex-window-id: 7"))
    [seen] = upstream.requests
    assert seen.path == "/base/responses"
    assert seen.headers["authorization"] == f"Bearer {API_KEY}"
    assert seen.headers["x-codex-window-id"] == "7"
    assert "x" not in seen.headers.values()
    assert reply.startswith(b"HTTP/1.1 401")
    assert b"x-fine" in reply
    assert b"[REDACTED]" in reply
    assert API_KEY.encode() not in reply
    assert b"cookie" not in reply


def test_a_redirect_is_not_followed_and_the_key_dies_with_the_run(upstream, login):
    broker = broker_for(f"http://127.0.0.1:{upstream.port}", login)
    upstream.reply = Reply(307, headers={"location": f"http://127.0.0.1:{upstream.port}/elsewhere"})
    asking = request(broker)
    assert exchange(broker, asking).startswith(b"HTTP/1.1 502")
    broker.close()
    assert exchange(broker, asking).startswith(b"HTTP/1.1 401")
    assert len(upstream.requests) == 1


@pytest.mark.parametrize("known", [True, False])
def test_a_reply_streams_over_tls_only_from_a_verified_server(login, tmp_path, monkeypatch, known):
    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    (authority if known else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    first_arrived = threading.Event()
    received = []
    middle = len(API_KEY) // 2
    key_start = API_KEY[:middle].encode()
    key_end = API_KEY[middle:].encode()

    def serve():
        accepted, _ = listener.accept()
        with contextlib.suppress(OSError), context.wrap_socket(accepted, server_side=True) as connection:
            while not b"".join(received).endswith(b"{}"):
                received.append(connection.recv(65536))
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\ndata: first\n\ndata: " + key_start)
            first_arrived.wait(60)
            connection.sendall(key_end + b"\n\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        _, port = listener.getsockname()
        broker = broker_for(f"https://127.0.0.1:{port}", login)
        with connect(broker) as guest:
            guest.sendall(request(broker))
            reply = b""
            while chunk := guest.recv(65536):
                reply += chunk
                if b"first" in reply:
                    first_arrived.set()
    assert reply.startswith(b"HTTP/1.1 200" if known else b"HTTP/1.1 502")
    assert (b"data: [REDACTED]" in reply) == known
    assert bool(received) == known


@pytest.mark.promise(6)
@pytest.mark.parametrize(
    "body",
    [
        {"tools": [{"type": "web_search"}]},
        {"tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]},
        {"tools": [{"type": "tool_search"}]},
        {"input": [{"type": "additional_tools", "tools": [{"type": "code_interpreter"}]}]},
        {"input": [{"content": [{"type": "input_image", "image_url": "https://example.com/?secret"}]}]},
        {"input": [{"type": "item_reference", "id": "x"}]},
        {"previous_response_id": "x"},
    ],
)
def test_an_untrusted_run_gets_nothing_done_on_the_server(upstream, login, body):
    broker = broker_for(f"http://127.0.0.1:{upstream.port}", login, restricted=True)
    assert exchange(broker, request(broker, body=json.dumps(body))).startswith(b"HTTP/1.1 403")
    twice = '{"tools": [{"type": "web_search"}], "tools": [{"type": "function"}]}'
    assert exchange(broker, request(broker, body=twice)).startswith(b"HTTP/1.1 200")
    assert [seen.body for seen in upstream.requests] == [b'{"tools": [{"type": "function"}]}']
