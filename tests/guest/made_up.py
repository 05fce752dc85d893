"""Files and servers for the tests of what a guest can do."""

import contextlib
import socketserver
import ssl
import threading

SECRET = "made-up-secret-8a1f"
FAR_HOST = "192.0.2.1"
"""An address for documents. It needs no look-up, and only `tls_behind_proxy` is ever asked for it."""


def write(folder, files):
    """A file that starts with `#!` is a program."""
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755 if text.startswith("#!") else 0o644)


def saying(word):
    return f"#!/bin/sh\necho {word}\n"


@contextlib.contextmanager
def tls_behind_proxy(authority):
    """A proxy that is itself the far end of each tunnel. Yields its URL, and the paths that were asked for."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(FAR_HOST).configure_cert(context)
    paths = []

    def read_head(connection):
        with connection.makefile("rb") as stream:
            return list(iter(lambda: stream.readline().strip(), b""))

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError, IndexError):
                read_head(self.request)
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                with context.wrap_socket(self.request, server_side=True) as secure:
                    paths.append(read_head(secure)[0].split()[1].decode())
                    secure.sendall(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}", paths
        server.shutdown()
