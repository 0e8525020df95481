"""The spec: its schema, its files, and how a registry model fills it in."""
