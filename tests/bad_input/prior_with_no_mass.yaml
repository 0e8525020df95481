data: {path: trial.csv}
response: y
family: normal
priors:
  sigma: uniform(-2, -1)

# Error: prior_with_no_mass.yaml:5 priors.sigma: uniform(-2, -1) leaves sigma no values: it would have to be above 0 and below -1. Change the prior.
