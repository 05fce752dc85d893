"""Runs on Ray's workers. Only `driver` and `remote` import Ray."""
