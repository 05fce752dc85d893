"""A stand-in for OpenAI's hosts under their real names, so that a run needs no `--model-url`.

It is the made-up user's HTTPS proxy. Every tunnel ends at one loopback server, which has a certificate from a
throw-away authority, and speaks WebSocket and zstd. The rig's scripted model and token endpoint give the answers.
It shows what Codex sends and what it makes of an answer, and not what OpenAI accepts.
"""

import asyncio
import contextlib
import json
import secrets
import socket
import ssl
import threading
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any

import trustme
from aiohttp import web

from evals.rig import Rig
from runner.features.demo.loopback import Reply, Request
from runner.features.demo.model import Emit

_NAMES = ("chatgpt.com", "*.chatgpt.com", "api.openai.com", "*.api.openai.com", "auth.openai.com")
_DELTA_EVERY_S = 0.3
_DELTA = {"type": "response.reasoning_summary_text.delta", "summary_index": 0, "delta": "Hm. "}

Event = dict[str, Any]


def code(source: str) -> Emit:
    """Run JavaScript that calls Codex's tools, which is the only way that current models are offered."""
    return Emit({"type": "custom_tool_call", "call_id": secrets.token_hex(8), "name": "exec", "input": source})


def shell(command: str, wait_ms: int = 30_000) -> Emit:
    return code(f"text(await tools.exec_command({json.dumps({'cmd': command, 'yield_time_ms': wait_ms})}))")


def tool(namespace: str, name: str, **arguments: object) -> Emit:
    call = {"type": "function_call", "call_id": secrets.token_hex(8), "namespace": namespace, "name": name}
    return Emit({**call, "arguments": json.dumps(arguments)})


@dataclass(frozen=True)
class Call:
    host: str
    path: str
    transport: str
    """`websocket`, `zstd` or `plain`."""
    headers: dict[str, str]


class OpenAIHosts:
    def __init__(self, rig: Rig) -> None:
        self.calls: list[Call] = []
        self.takes_websockets = True
        self.streams_reasoning = False
        """Whether a pause of the model's is filled with pieces of reasoning, for which Codex prints nothing."""
        self.region: str | None = None
        """Where the account's workspace is routed, such as `us`."""
        self.requirements: str | None = None
        """A managed workspace's `requirements.toml`."""
        self._rig = rig

    @property
    def model_calls(self) -> list[Call]:
        return [call for call in self.calls if call.path.endswith("/responses")]

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.headers.get("upgrade"):
            return await self._talk(request) if self.takes_websockets else web.Response(status=426)
        asked = self._take(request, await request.read(), request.headers.get("content-encoding", "plain"))
        if request.path.endswith("/responses"):
            return await self._stream(request, asked)
        if request.host == "auth.openai.com":
            return _response(self._rig.account.answer(asked))
        if request.path.endswith("/wham/accounts/check"):
            account = {
                "id": self._rig.account.id,
                "workspace_backend_origin": f"https://{self.region}.chatgpt.com" if self.region else "NO_CONSTRAINT",
                "account_routing_override": self.region or "NO_CONSTRAINT",
            }
            return web.json_response({"accounts": [account]})
        if request.path.endswith("/wham/config/bundle"):
            policies = [{"id": "1", "name": "Company policy", "contents": self.requirements}]
            bundle = {"requirements_toml": {"enterprise_managed": policies}}
            return web.json_response(bundle if self.requirements else {})
        return web.json_response({}, status=404)

    def _take(self, request: web.BaseRequest, body: bytes, transport: str) -> Request:
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.calls.append(Call(request.host, request.path, transport, headers))
        return Request("POST", request.path, headers, body)

    async def _stream(self, request: web.BaseRequest, asked: Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        async for event in self._events(asked):
            if isinstance(event, Reply):
                return _response(event)
            await response.prepare(request)
            await response.write(f"data: {json.dumps(event)}\n\n".encode())
        return response

    async def _talk(self, request: web.BaseRequest) -> web.StreamResponse:
        """Over a WebSocket, a request may hold only what is new since the response that it names."""
        connection = web.WebSocketResponse(max_msg_size=0)
        await connection.prepare(request)
        history: list[Event] = []
        async for message in connection:
            document = message.json()
            history = [*(history if document.get("previous_response_id") else []), *document["input"]]
            if document.get("generate") is False:  # only warms the connection up
                await connection.send_json({"type": "response.completed", "response": {"id": "warm"}})
                continue
            asked = self._take(request, json.dumps(document | {"input": history}).encode(), "websocket")
            async for event in self._events(asked):
                await connection.send_json(_error_event(event) if isinstance(event, Reply) else event)
        return connection

    async def _events(self, asked: Request) -> AsyncIterator[Event | Reply]:
        """The model's events, or else its refusal."""
        answering = asyncio.ensure_future(asyncio.to_thread(self._rig.model.answer, asked))
        if self.streams_reasoning:
            yield {"type": "response.output_item.added", "item": {"type": "reasoning", "id": "r", "summary": []}}
            while not (await asyncio.wait([answering], timeout=_DELTA_EVERY_S))[0]:
                yield _DELTA
        reply = await answering
        if reply.status != 200:
            yield reply
            return
        for frame in filter(None, reply.body.splitlines()):
            yield json.loads(frame.removeprefix(b"data: "))


def _response(reply: Reply) -> web.Response:
    return web.Response(status=reply.status, body=reply.body, headers=reply.headers)


def _error_event(refusal: Reply) -> Event:
    return {"type": "error", "status": refusal.status, "headers": refusal.headers, **json.loads(refusal.body)}


@contextlib.contextmanager
def openai_hosts(rig: Rig) -> Iterator[OpenAIHosts]:
    """From here on, the rig's user has no setting that names a model's address."""
    hosts = OpenAIHosts(rig)
    authority = trustme.CA()
    authority.cert_pem.write_to_path(rig.folder / "authority.pem")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(*_NAMES).configure_cert(tls)
    (rig.codex_home / "config.toml").unlink()
    del rig.env["RUNNER_MODEL_URL"], rig.env["CODEX_REFRESH_TOKEN_URL_OVERRIDE"]
    listener = socket.create_server(("127.0.0.1", 0))
    rig.env["https_proxy"] = f"http://127.0.0.1:{listener.getsockname()[1]}"
    rig.env["SSL_CERT_FILE"] = str(rig.folder / "authority.pem")
    loop = asyncio.new_event_loop()
    closing = asyncio.Event()
    serving = threading.Thread(target=loop.run_until_complete, args=(_serve(hosts, listener, tls, closing),))
    serving.start()
    try:
        yield hosts
    finally:
        loop.call_soon_threadsafe(closing.set)
        serving.join()
        loop.close()


async def _serve(hosts: OpenAIHosts, listener: socket.socket, tls: ssl.SSLContext, closing: asyncio.Event) -> None:
    site = web.Server(hosts.answer, access_log=None, handler_cancellation=True)
    loop = asyncio.get_running_loop()

    async def end_tunnel(connection: socket.socket) -> None:
        """The client sends nothing after its CONNECT until that is answered."""
        head = b""
        with contextlib.suppress(OSError):
            while b"\r\n\r\n" not in head and (chunk := await loop.sock_recv(connection, 4096)):
                head += chunk
            await loop.sock_sendall(connection, b"HTTP/1.1 200 Connection established\r\n\r\n")
            await loop.connect_accepted_socket(site, connection, ssl=tls)

    async def accept(tasks: asyncio.TaskGroup) -> None:
        while True:
            connection, _ = await loop.sock_accept(listener)
            tasks.create_task(end_tunnel(connection))

    with listener:
        listener.setblocking(False)
        async with asyncio.TaskGroup() as tasks:
            accepting = tasks.create_task(accept(tasks))
            await closing.wait()
            accepting.cancel()
    await site.shutdown(timeout=0.1)
