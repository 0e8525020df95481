"""The expression language: text to syntax trees."""
