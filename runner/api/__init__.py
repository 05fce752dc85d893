"""The way in, for Python, the command line, the webhook and batches: `Runner`, `RunHandle` and `start`."""

from runner.api.foreground import start
from runner.api.handle import RunHandle
from runner.api.runner import Runner
from runner.config.keywords import Options

__all__ = ["Options", "RunHandle", "Runner", "start"]
