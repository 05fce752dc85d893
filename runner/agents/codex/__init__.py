"""Codex, behind the `Agent` protocol. Start reading at `agent.py`."""
