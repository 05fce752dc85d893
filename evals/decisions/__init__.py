"""Fresh-context decisions: what a new Codex plans to do, with the skill and without it."""
