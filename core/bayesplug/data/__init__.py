"""Tables: reading them, preparing them, and choosing the rows and columns that a model uses."""
