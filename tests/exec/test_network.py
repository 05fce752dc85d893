"""A snippet's network: the hosts that it may reach, and the authorities that it trusts."""

import contextlib
import socket
import ssl
import threading

import pytest
import trustme

import runner
from runner.egress.upstream import CA_VARIABLES

FETCH = """
import socket, ssl
with socket.create_connection(("127.0.0.1", {port})) as plain:
    print(ssl.create_default_context().wrap_socket(plain, server_hostname="127.0.0.1").recv(100).decode())
"""


@pytest.fixture
def authority(monkeypatch):
    for name in CA_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    return trustme.CA()


@pytest.fixture
def host_trusts_it(authority, tmp_path, monkeypatch):
    (tmp_path / "ca.pem").write_bytes(authority.private_key_pem.bytes() + authority.cert_pem.bytes())
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))


@pytest.fixture
def port(authority):
    """Of a listener that greets one client over TLS."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)

    def greet():
        with contextlib.suppress(OSError):
            connection, _ = listener.accept()
            with context.wrap_socket(connection, server_side=True) as secure:
                secure.sendall(b"hello")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=greet, daemon=True).start()
        _, number = listener.getsockname()
        yield number
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("backend", ["bubblewrap", "docker", "sbx"], indirect=True)
def test_a_snippet_trusts_the_private_authority_that_the_host_trusts(backend, host_trusts_it, port):
    done = runner.execute(FETCH.format(port=port), allow_host=[f"127.0.0.1:{port}"])
    assert done.stdout == "hello\n", done.stderr


def test_a_snippet_does_not_trust_an_authority_that_the_host_does_not(port):
    done = runner.execute(FETCH.format(port=port), allow_host=[f"127.0.0.1:{port}"])
    assert "CERTIFICATE_VERIFY_FAILED" in done.stderr


@pytest.mark.promise(2)
def test_a_key_in_the_hosts_certificate_file_stays_out(authority, host_trusts_it, port):
    done = runner.execute('cat "$SSL_CERT_FILE"', "shell", allow_host=[f"127.0.0.1:{port}"])
    assert authority.cert_pem.bytes().decode() in done.stdout
    assert "PRIVATE KEY" not in done.stdout


def test_a_snippet_with_no_network_is_spared_the_certificates(host_trusts_it):
    done = runner.execute('echo "[$SSL_CERT_FILE]"; ls /sandbox/input', "shell")
    assert done.stdout == "[]\n"


def test_the_hosts_authorities_do_not_go_to_a_third_party(e2b, authority, host_trusts_it):
    done = runner.execute("true", "shell", allow_host=["example.com"])
    assert done.status == "success"
    assert authority.cert_pem.bytes() not in e2b.uploaded


def test_the_first_hundred_blocked_hosts_are_listed_once_each_and_in_order(port):
    code = """
import os, socket, urllib.parse
proxy = urllib.parse.urlsplit(os.environ["https_proxy"])
for number in [0, *range(105)]:
    with socket.create_connection((proxy.hostname, proxy.port)) as connection:
        connection.sendall(f"CONNECT host{number}.invalid:443 HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n".encode())
        connection.recv(100)
"""
    done = runner.execute(code, allow_host=[f"127.0.0.1:{port}"])
    assert done.blocked_hosts == [f"host{number}.invalid:443" for number in range(100)]
