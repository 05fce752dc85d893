"""This machine's side of a Ray cluster. Ray decides which worker gets which run."""

import contextlib
import json
import logging
import math
import os
import resource
import secrets
from collections.abc import Collection, Iterator
from typing import Any

import ray
from ray.exceptions import AuthenticationError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from runner.errors import Refusal, RunnerError, describe
from runner.features.cluster import bundle, remote, worker
from runner.features.cluster.remote_run import run_on_worker, worker_lost
from runner.features.cluster.wire import Order, unframe
from runner.preflight.plan import Plan
from runner.runs import supervisor
from runner.runs.stop_signal import StopSignal
from runner.store.home import Home
from runner.text import one_line

_POLL_S = 1  # only a stop waits for it: a frame ends the wait at once
_TIDY_WAIT_S = 30
_MOST_OPEN_FILES = 10240

# Ray must never run a task a second time: two runs would then answer to one id.
_execute: Any = ray.remote(max_retries=0)(remote.execute)
_stop: Any = ray.remote(num_cpus=0, max_retries=0)(worker.stop)
_forget: Any = ray.remote(num_cpus=0, max_retries=0)(worker.forget)


@contextlib.contextmanager
def attached(address: str, home: Home, plans: Collection[Plan]) -> Iterator["Cluster"]:
    # Each open run holds two locks, and the usual limit of 1,024 would end at 500 runs.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _MOST_OPEN_FILES:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (min(hard, _MOST_OPEN_FILES) if hard > 0 else _MOST_OPEN_FILES, hard)
        )
    try:
        # Ray puts the current folder on every worker's import path, where the repository's code would run unconfined.
        with contextlib.chdir(os.sep):
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (RayError, ConnectionError, RuntimeError, ValueError) as error:
        fix = f"make this machine a node that takes no work: ray start --address {address} --num-cpus 0"
        if isinstance(error, AuthenticationError):
            fix = "put the token that `ray get-auth-token` prints on the head into RAY_AUTH_TOKEN"
        raise Refusal("no_cluster", f"Ray cannot attach to {address}: {one_line(str(error))}", fix) from None
    try:
        with contextlib.closing(Cluster(home, plans)) as cluster:
            yield cluster
    finally:
        ray.shutdown()


class Cluster:
    def __init__(self, home: Home, plans: Collection[Plan]) -> None:
        self._home = home
        source = next(iter(plans)).source
        bases = {str(plan.source.base_commit) for plan in plans}
        self._bundle = [ray.put(chunk) for chunk in bundle.pack(home, source, bases)]
        self._shallow = bundle.shallow_commits(source)
        self._repository = secrets.token_hex(8)
        self._nodes: set[str] = set()
        cpus = next(iter(plans)).settings.cpus or 1
        self._cpus = cpus if cpus < 1 else math.ceil(cpus)  # Ray has fractions only of a single CPU
        self.default_jobs = max(int(ray.cluster_resources().get("CPU", 0) / self._cpus), 1)

    def execute(self, plan: Plan, stop_signal: StopSignal) -> None:
        def submit(lease: str | None) -> _Task:
            order = Order(plan=plan, lease=lease, repository=self._repository, shallow=self._shallow)
            task = _execute.options(num_cpus=self._cpus, memory=plan.settings.memory)
            return _Task(
                str(plan.run_id), task.remote(json.dumps(order.model_dump(mode="json")), self._bundle), self._nodes
            )

        with supervisor.open_run(self._home, plan, None, stop_signal.cancellation) as run:
            run_on_worker(run, submit, stop_signal)

    def close(self) -> None:
        if tasks := [_on(node, _forget).remote(self._repository) for node in self._nodes]:
            ray.wait(tasks, num_returns=len(tasks), timeout=_TIDY_WAIT_S)


class _Task:
    def __init__(self, run_id: str, frames: Any, nodes: set[str]) -> None:
        self._run_id = run_id
        self._frames = frames
        self._nodes = nodes
        self._is_first = True

    def receive(self) -> bytes | None:
        try:
            ready, _ = ray.wait([self._frames], timeout=_POLL_S)
            if not ready:
                return None
            data: bytes = ray.get(next(self._frames))
        except RayTaskError as error:
            fix = "install the same sandboxed-runner[ray] on every node, in the Python that runs Ray"
            raise RunnerError(supervisor.WORKER_UNFIT, one_line(describe(error.cause), 600), fix) from None
        except (RayError, StopIteration) as error:
            raise worker_lost(type(error).__name__) from None
        if self._is_first:
            self._is_first = False
            header, _ = unframe(data)
            self._nodes.add(header["node"])
        return data

    def stop(self, node: str) -> None:
        _on(node, _stop).remote(self._run_id)

    def withdraw(self) -> None:
        ray.cancel(self._frames)


def _on(node: str, function: Any) -> Any:
    return function.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False))
