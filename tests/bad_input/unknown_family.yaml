data: {path: trial.csv}
response: y
family: wiebull

# Error: unknown_family.yaml:3 family: there is no family called wiebull. Did you mean weibull?
