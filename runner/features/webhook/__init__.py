"""`runner serve`. Only `app`, `guard` and `server` need the `serve` extra."""
