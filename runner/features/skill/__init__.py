"""Letting the user's own Codex hand work to the runner: the skill, its rule, and the narrow entry."""

NAME = "run-agents-in-sbx"
