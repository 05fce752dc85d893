"""Claude Code, run headless."""
