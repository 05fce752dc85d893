"""All that this folder takes from private modules. When one of them moves, only this file changes."""

from runner.cli.app import build as build_typer_app
from runner.features.demo.model import Shell, hand_off

__all__ = ["Shell", "build_typer_app", "hand_off"]
