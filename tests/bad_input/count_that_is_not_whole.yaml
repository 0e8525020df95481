data: {path: trial.csv}
response: y
family: poisson

# Error: count_that_is_not_whole.yaml:2 response.value: y must be a whole number, 0 or more for poisson, and is not in rows 2, 3, 4, 5, 6 and 1 more of trial.csv (the first has 1.2). Correct them, or use data.recode or data.where.
