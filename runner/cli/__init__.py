"""The `runner` command: the only code that prints."""

from runner.cli.app import main

__all__ = ["main"]
