data: {path: trial.csv}
response: y
family: normal
priors:
  mu: normal(0, 1)
  mu: normal(0, 5)

# Error: prior_given_twice.yaml:6 priors.mu: this key is also on line 5. Keep only one.
