"""The user's login: what a guest gets of it, taking turns at it, and keeping it out of what a run leaves behind."""
