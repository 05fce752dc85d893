"""Running one piece of code in a fresh sandbox, with no agent, no repository and no login."""
