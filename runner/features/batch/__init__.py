"""Many tasks from one file, each an ordinary run: on this machine, or on the workers of a Ray cluster."""
