"""The guest's only way out: rules, and a host-side proxy that applies them."""
