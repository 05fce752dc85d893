"""`--candidates`: several runs of one task, and the host's ranking of them.

Nothing is stored for a group. Each member's record names all the members, and the rest follows from those records.
"""
