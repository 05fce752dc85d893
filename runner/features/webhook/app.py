"""The routes. Their docstrings are the text of the OpenAPI document."""

import asyncio
import functools
import time
from typing import Annotated, Any

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Depends, FastAPI, Header, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

import runner
from runner.errors import Refusal, RunnerError, UsageError
from runner.features.webhook.document import with_bounds
from runner.features.webhook.forms import WaitInQuery
from runner.features.webhook.guard import Guard, explain
from runner.features.webhook.messages import WAIT_HELP, ExecRequest, Failure, TaskRequest, Waiting
from runner.features.webhook.service import ReportFormat, Service
from runner.models import RunRecord
from runner.outcomes import State
from runner.snippets.result import Execution
from runner.units import format_duration

_QUICKEST_POLL_S = 0.02
_SLOWEST_POLL_S = 0.1
_UNDER_WAY = ("queued", State.RUNNING)
_STATUS = RunRecord | Waiting
_NOT_ENDED: dict[int | str, dict[str, Any]] = {202: {"model": _STATUS, "description": "It has not ended yet"}}

WaitQuery = Annotated[WaitInQuery, Query(description=WAIT_HELP)]
_KEY_HELP = "One run for one key, however often. Its length counts bytes, without the spaces around it."
Key = Annotated[str | None, Header(alias="Idempotency-Key", min_length=1, max_length=255, description=_KEY_HELP)]


def build(service: Service, token: str) -> ASGIApp:
    max_body = service.bounds.max_body
    app = FastAPI(
        title="Sandboxed",
        version=runner.__version__,
        docs_url=None,  # these pages load scripts from elsewhere
        redoc_url=None,
        redirect_slashes=False,
        max_body_size=max_body,
        telemetry={"auto_configure": False},
        dependencies=[Depends(HTTPBearer(auto_error=False))],  # for the document; `Guard` is what checks
        responses={"4XX": {"model": Failure}, "5XX": {"model": Failure}},
        generate_unique_id_function=lambda route: route.name,
    )
    for kind in (RunnerError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, lambda _, error: explain(error, max_body))
    app.include_router(_task_routes(service))
    app.include_router(_snippet_routes(service))
    describe = app.openapi

    @functools.cache  # on the first request for it, since it takes a while to make
    def document() -> dict[str, Any]:
        return with_bounds(describe(), service.bounds)

    app.openapi = document  # type: ignore[method-assign]
    return Guard(app, token, max_body)


def _task_routes(service: Service) -> APIRouter:
    routes = APIRouter()

    async def status_after(request: Request, run_id: str, wait: float, *, under_way: int) -> JSONResponse:
        # No thread is held meanwhile, so those who wait keep nobody else out.
        began = time.monotonic()
        while service.tickets.is_open(run_id) and (waited := time.monotonic() - began) < wait:
            if service.dispatcher.stopping.is_set() or await request.is_disconnected():
                break
            # Hundreds may wait for minutes, and only a short wait is felt to the hundredth of a second.
            await asyncio.sleep(min(max(waited / 100, _QUICKEST_POLL_S), _SLOWEST_POLL_S))
        status = await to_thread.run_sync(service.status, run_id)
        return JSONResponse(status.model_dump(mode="json"), under_way if status.state in _UNDER_WAY else 200)

    @routes.post("/webhook/agent-task", response_model=_STATUS, responses=_NOT_ENDED)
    async def submit_task(request: Request, body: TaskRequest, wait: WaitQuery = 0, key: Key = None) -> Response:
        """Queue a task. It is on disk before the answer is sent. 200 means that it has ended, however it did."""
        run_id, is_new = await to_thread.run_sync(service.submit, body.task, key)
        answer = await status_after(request, run_id, max(wait, body.wait), under_way=202)
        answer.headers.update({"location": f"/runs/{run_id}", "idempotent-replayed": str(not is_new).lower()})
        return answer

    @routes.get("/runs", response_model=list[_STATUS])
    def list_runs() -> Response:
        """The tasks that are queued or running, oldest first."""
        return JSONResponse([status.model_dump(mode="json") for status in service.all_open()])

    @routes.get("/runs/{run_id}", response_model=_STATUS)
    async def get_run(request: Request, run_id: str, wait: WaitQuery = 0) -> Response:
        """A run's record, or the state of a task that has no run."""
        return await status_after(request, run_id, wait, under_way=200)

    @routes.get(
        "/runs/{run_id}/report",
        response_class=Response,
        responses={200: {"content": {"text/html": {}, "text/markdown": {}}}},
    )
    def get_report(run_id: str, form: Annotated[ReportFormat, Query(alias="format")] = "html") -> Response:
        """The verdict, the claims, the checks and the diff, laid out for review."""
        headers = {"x-content-type-options": "nosniff"}
        return Response(service.report(run_id, form), media_type=f"text/{form}", headers=headers)

    @routes.post("/runs/{run_id}/cancel", response_model=_STATUS, responses=_NOT_ENDED)
    async def cancel_run(request: Request, run_id: str, wait: WaitQuery = 0) -> Response:
        """Take a task out of the queue, or stop its run, whose work so far is saved."""
        await to_thread.run_sync(service.dispatcher.cancel, run_id)
        return await status_after(request, run_id, wait, under_way=202)

    return routes


def _snippet_routes(service: Service) -> APIRouter:
    routes = APIRouter()
    bounds = service.bounds
    at_work = CapacityLimiter(bounds.exec_jobs)
    admitted = asyncio.Semaphore(bounds.exec_jobs + bounds.max_queue)

    @routes.post("/exec", response_model=Execution)
    async def execute(body: ExecRequest) -> Response:
        """Run one snippet in a fresh sandbox. A snippet that fails is a 200 too: see `status`."""
        timeout = body.timeout or bounds.exec_timeout
        if timeout > bounds.exec_timeout:
            message = f"timeout: this server allows {format_duration(bounds.exec_timeout)} at most"
            raise UsageError("bad_request", message, "ask for less, or start the server with a greater --exec-timeout")
        if admitted.locked():
            raise Refusal("queue_full", f"the snippets' queue is full, at {bounds.max_queue}", "send it again later")
        async with admitted:
            result = await to_thread.run_sync(
                service.run_snippet, body.code, body.language, body.task_id, timeout, limiter=at_work
            )
        return JSONResponse(result.as_json())

    return routes
