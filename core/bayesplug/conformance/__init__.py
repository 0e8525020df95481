"""Evidence that backends compute the model that a spec states, in three layers: density, posterior and truth."""
