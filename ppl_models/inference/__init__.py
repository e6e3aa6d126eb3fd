"""The backends, one a file, and their registry."""
