"""From a resolved spec and its rows to a Model: parameters, group effects, likelihood and named quantities."""
