"""Running a backend on a Model until the fit is sound, or the budget is spent."""
