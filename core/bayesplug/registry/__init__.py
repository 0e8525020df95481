"""Plugins: what they offer, the hooks by which they offer it, and the registry that collects it."""
