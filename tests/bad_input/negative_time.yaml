data: {path: negative_time.csv}
response: {value: months, event: died}
family: weibull_ph

# Error: negative_time.yaml:2 response.value: months must be above 0 for weibull_ph, and is not in row 3 of negative_time.csv (the first has -1). Correct them, or use data.recode or data.where.
