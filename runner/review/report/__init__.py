"""A run for a reviewer: one outline, drawn for the terminal, as Markdown or as an HTML page."""
