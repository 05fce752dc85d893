"""The `runner` command: the only code that prints."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    # Imports make many objects and little garbage. Searching them, then and again at exit, takes a tenth of a run.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # looking for them reads every installed package
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does
    from runner.cli.app import dispatch
    from runner.sandbox import this_process

    this_process.is_the_runners = True
    dispatch(arguments)
