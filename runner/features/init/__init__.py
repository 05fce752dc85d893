"""Proposing a runner.toml from what a project holds. None of the project's code runs."""
