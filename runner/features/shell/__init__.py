"""`runner shell`: a throw-away sandbox for the user's own commands."""
