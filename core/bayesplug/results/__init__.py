"""A fit: its draws, its diagnostics and its file."""
