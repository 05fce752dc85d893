"""Bringing a result onto the current branch: wholly, or not at all."""
