data: {path: trial.csv}
response: y
family: normal
structure:
  - mu ~ age
priors:
  mu.agee: normal(0, 1)

# Error: unknown_prior.yaml:7 priors.mu.agee: no parameter has this name. Did you mean mu.age?
