"""What follows a fit. All of it runs on the evaluator, from a saved fit, with no backend."""
