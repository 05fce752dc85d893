"""The callers that are running already when a task comes. Each gives a function that takes one task to its end."""

import contextlib
import itertools
import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import urllib3
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, types

import runner
from evals.bench.timing import seconds_for
from evals.rig import RUNNER, Rig

Measure = Callable[[], float]
CANDIDATES = "two candidates"
_TOKEN = "made-up-token-0123456789"
_FURTHER_TASKS = 4


@contextlib.contextmanager
def running(rig: Rig, repo: Path) -> Iterator[dict[str, Measure]]:
    """``repo`` is trusted, and its config has the check."""
    with mock.patch.dict(os.environ, rig.env, clear=True), _mcp(rig, repo) as delegate:
        library = runner.Runner(repo=repo)
        tasks = {
            "runner.start": lambda: runner.start("Edit", repo=repo).outcome,
            "Runner.submit": lambda: library.submit("Edit").wait().outcome,
            CANDIDATES: lambda: library.submit("Edit", candidates=2).wait().outcome,
            "the webhook": _webhook(rig, repo),
            "MCP": delegate,
        }
        yield {name: _timed(task) for name, task in tasks.items()} | {"a batch": lambda: _further_task(rig, repo)}


def _timed(task: Callable[[], object]) -> Measure:
    def measure() -> float:
        began = time.perf_counter()
        if (outcome := task()) != "verified":
            raise RuntimeError(f"the run did not do what was timed: {outcome}")
        return time.perf_counter() - began

    return measure


def _further_task(rig: Rig, repo: Path) -> float:
    """What each task after the first adds to a batch that runs one at a time."""

    def batch_of(size: int) -> float:
        file = rig.folder / f"tasks-{time.time_ns()}.jsonl"
        file.write_text("".join(json.dumps({"task": f"Edit {number}"}) + "\n" for number in range(size)))
        return seconds_for("batch", lambda: rig.runner("batch", file, "--jobs", "1", cwd=repo))

    return (batch_of(1 + _FURTHER_TASKS) - batch_of(1)) / _FURTHER_TASKS


def _webhook(rig: Rig, repo: Path) -> Callable[[], object]:
    server = rig.spawn("serve", "--port", "0", "--json", env={"RUNNER_SERVE_TOKEN": _TOKEN}, cwd=repo)
    assert server.stdout
    url = json.loads("".join(itertools.takewhile(lambda line: line != "}\n", server.stdout)) + "}")["url"]
    pool = urllib3.PoolManager(retries=False, headers={"authorization": f"Bearer {_TOKEN}"})

    def post() -> object:
        accepted = pool.request("POST", f"{url}/webhook/agent-task", json={"task": "Edit"}).json()
        return pool.request("GET", f"{url}/runs/{accepted['id']}?wait=120").json()["outcome"]

    return post


@contextlib.contextmanager
def _mcp(rig: Rig, repo: Path) -> Iterator[Callable[[], object]]:
    program, *words = RUNNER
    server = StdioServerParameters(command=program, args=[*words, "mcp"], env=rig.env, cwd=repo)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:

        def call(tool: str, **arguments: object) -> Any:
            [content] = portal.call(client.call_tool, tool, arguments).content
            assert isinstance(content, types.TextContent)
            return json.loads(content.text)

        yield lambda: call("wait", id=call("delegate", task="Edit")["id"])["outcome"]
