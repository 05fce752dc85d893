"""The functions that Ray calls on a worker."""

import json
import socket
from collections.abc import Iterator
from typing import Any

import ray

from runner.errors import RunnerError
from runner.features.cluster import worker
from runner.features.cluster.wire import Order, frame


def execute(order: str, bundle: list[Any]) -> Iterator[bytes]:
    """References inside a list are not fetched until they are asked for."""
    yield frame("started", node=ray.get_runtime_context().get_node_id(), host=socket.gethostname())
    try:
        yield from worker.execute(Order(**json.loads(order)), lambda: map(ray.get, bundle))
    except RunnerError as error:
        yield frame("refused", message=error.message, fix=error.fix)
