data: {path: trial.csv}
response: dose
family: bernoulli

# Error: binary_response_of_10.yaml:2 response.value: dose must be 0 or 1 for bernoulli, and is not in rows 3, 5 and 7 of trial.csv (the first has 10). Correct them, or use data.recode or data.where.
