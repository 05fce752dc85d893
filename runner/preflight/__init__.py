"""From a request to a plan: everything that is checked and decided before a run exists."""
