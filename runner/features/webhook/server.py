"""Listening, until a signal comes."""

import contextlib
import math
import os
import socket
import threading
from collections.abc import Callable

import uvicorn

from runner.egress.rules import join_authority
from runner.errors import Refusal, RunnerError
from runner.features.webhook.app import build
from runner.features.webhook.service import Service
from runner.process import Cancellation, cancelled_by_signals, wait_until

_BACKLOG = 2048


def listen(host: str, port: int) -> socket.socket:
    try:
        # IPv4 first, where a name such as localhost has both.
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM), key=lambda found: found[0])
        listener = socket.create_server(address, family=family, backlog=_BACKLOG)
        # Connections inherit it. Without it, an answer's body waits 40 ms for the client to acknowledge its head.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    except (OSError, UnicodeError) as error:
        message = f"cannot listen on {join_authority(host, port)}: {_cause(error)}"
        raise Refusal("cannot_listen", message, "choose another --host or --port") from None


def _cause(error: OSError | UnicodeError) -> str:
    if isinstance(error, socket.gaierror):
        return str(error.strerror)
    # `create_server` adds the address to the error's own words.
    return os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "not a host name"


def serve_on(listener: socket.socket, service: Service, token: str, on_ready: Callable[[], None]) -> None:
    config = uvicorn.Config(
        build(service, token),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=_BACKLOG,
        timeout_graceful_shutdown=math.ceil(service.bounds.exec_timeout) + 5,
    )
    server = uvicorn.Server(config)
    cancellation = Cancellation()
    # Outside the main thread, uvicorn leaves the signals to us.
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    with contextlib.ExitStack() as stack:
        stack.enter_context(cancelled_by_signals(cancellation))
        thread.start()
        wait_until(lambda: server.started or not thread.is_alive(), math.inf)
        if server.started:
            on_ready()
            stack.enter_context(service.dispatcher.working(service.bounds.jobs))
        wait_until(lambda: cancellation.signal_number or not thread.is_alive(), math.inf)
        server.should_exit = True
    thread.join()
    if not cancellation.signal_number:
        raise RunnerError("server_failed", "the HTTP server stopped by itself", "start it again; no task was lost")
