"""A run's files, from their checkout until they are handed back or removed."""
