"""What stands before every route: the token, the size of the body, and one shape for every error."""

import hmac
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from runner.errors import Refusal, RunnerError, UsageError
from runner.text import one_line, some_of
from runner.units import format_size

_STATUSES = {
    "unauthorized": 401,
    "no_such_run": 404,
    "key_reused": 409,
    "no_run": 409,
    "run_removed": 410,
    "body_too_large": 413,
    "task_too_long": 413,
    "code_too_long": 413,
    "queue_full": 429,
    "queue_failed": 503,
}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "30"}}
_SEE_SCHEMA = "GET /openapi.json lists what can be sent"


class Guard:
    """It answers before a byte of the body is read. As middleware, it also covers any route that is added later."""

    def __init__(self, app: ASGIApp, token: str, max_body: int) -> None:
        self._app = app
        self._token = token.encode()
        self._max_body = max_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(token.strip().encode("latin-1"), self._token):
            error = Refusal("unauthorized", "the bearer token is missing or wrong", "send Authorization: Bearer TOKEN")
            await answer_for(error)(scope, receive, send)
        elif int(headers.get("content-length", 0)) > self._max_body:
            await answer_for(_too_large(self._max_body))(scope, receive, send)
        else:
            # `curl -d` labels JSON as a form. Insisting on the label guards against forged forms, as the token does.
            MutableHeaders(scope=scope)["content-type"] = "application/json"
            await self._app(scope, receive, send)


def answer_for(error: RunnerError, status: int | None = None) -> JSONResponse:
    by_kind = 422 if isinstance(error, UsageError | Refusal) else 500
    status = status or _STATUSES.get(error.code, by_kind)
    return JSONResponse({"error": RunnerError.as_json(error)}, status, _HEADERS.get(status))


def explain(error: Exception, max_body: int) -> JSONResponse:
    if isinstance(error, RunnerError):
        return answer_for(error)
    if isinstance(error, RequestValidationError):
        return answer_for(UsageError("bad_request", some_of(list(_complaints(error.errors()))), _SEE_SCHEMA))
    if not isinstance(error, HTTPException):
        return answer_for(RunnerError("internal_error", "the server failed", "its standard error says why"))
    if error.status_code == 413:  # a body with no stated length
        return answer_for(_too_large(max_body))
    code = HTTPStatus(error.status_code).name.lower()
    answer = answer_for(RunnerError(code, one_line(str(error.detail)).lower(), _SEE_SCHEMA), error.status_code)
    answer.headers.update(error.headers or {})
    return answer


def _too_large(max_body: int) -> Refusal:
    message = f"the body is larger than {format_size(max_body)}"
    return Refusal("body_too_large", message, "send less, or start the server with a greater --max-body")


def _complaints(details: Sequence[Any]) -> Iterator[str]:
    for detail in details:
        name = str(detail["loc"][-1])
        if detail["type"] == "json_invalid":
            yield f"the body is not JSON (at character {name})"
        elif detail["type"] == "extra_forbidden":
            yield f"{name!r} cannot be set by a request"
        elif name == "body":
            yield "the body must be a JSON object, in Unicode"
        else:
            yield f"{name}: {detail['msg'].removeprefix('Value error, ')}"
