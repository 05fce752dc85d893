"""Real projects, taken through `init`, `prepare` and their own tests."""
