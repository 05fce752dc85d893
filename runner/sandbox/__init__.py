"""Sandboxes: one small protocol, and a module or a folder for each back end."""
