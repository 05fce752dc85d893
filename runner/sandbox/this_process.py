"""Whose process this is. It imports nothing, since every command loads it."""

is_the_runners = False
"""Set by the `runner` command. A program that uses the library is never moved to another control group."""
