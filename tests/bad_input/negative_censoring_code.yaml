data: {path: negative_censoring_code.csv}
response: {value: AVAL, censored: CNSR}
family: weibull_ph

# Error: negative_censoring_code.yaml:2 response.censored: CNSR must be 0 for an event or a positive whole code, and is not in row 3 of negative_censoring_code.csv (the first has -1). Correct them, or use data.recode or data.where.
