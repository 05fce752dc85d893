"""The user's login: who may have it, taking turns at it, and keeping it out of what a run leaves behind."""
