data: {path: trial.csv}
response: y
family: normal
structure:
  - mu = emax * dose / (ed50 + dose)
priors:
  emax: normal(0, 5)
  ed5O: lognormal(2, 1)

# Error: unknown_name.yaml:5 structure[1]: ed50 is not a column, is not defined, and has no prior to make it a parameter. Did you mean ed5O?
