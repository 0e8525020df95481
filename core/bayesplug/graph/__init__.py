"""The expression graph: its nodes, its functions, and their values and derivatives in NumPy."""
