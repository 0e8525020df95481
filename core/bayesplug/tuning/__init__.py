"""Exact rewrites of a Model into a Target that is easy to sample, and the search for their numbers and for starts."""
