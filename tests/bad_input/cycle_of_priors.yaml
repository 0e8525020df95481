data: {path: trial.csv}
response: y
family: normal
priors:
  mu: normal(a, 1)
  a: normal(mu, 1)

# Error: cycle_of_priors.yaml:6 priors.a: priors depend on each other in a circle: mu -> a -> mu.
