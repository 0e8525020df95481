data: {path: trial.csv}
response: y
family: normal
prior:
  mu: normal(0, 1)

# Error: unknown_key.yaml:4 prior: there is no such key. Did you mean priors?
