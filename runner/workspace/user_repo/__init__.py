"""The user's repository: finding it, reading it, and whose commits it holds."""
