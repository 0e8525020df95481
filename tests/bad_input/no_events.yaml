data: {path: trial.csv, where: died == 0}
response: {value: months, event: died}
family: weibull_ph

# Error: no_events.yaml:2 response: every row is censored, so there are no events to learn from. Check the coding: `event` is 1 for an event, and `censored` is 0 for one.
