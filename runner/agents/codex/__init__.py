"""Codex: finding and installing it, its command line, its events and its handoff."""
