"""File permissions and temporary files. Both protect files that hold patient rows."""
