import contextlib
import os

import pytest

from evals import engines


@pytest.fixture(scope="session")
def started():
    """Start an engine once for all tests of this process."""
    running = {}
    with contextlib.ExitStack() as stack:

        def start(name):
            if name not in running:
                try:
                    running[name] = stack.enter_context(engines.started(name))
                except engines.Unavailable as missing:
                    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name}: {missing}")
            return running[name]

        yield start
