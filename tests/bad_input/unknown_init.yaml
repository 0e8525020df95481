data: {path: trial.csv}
response: y
family: normal
inits:
  sigam: 1

# Error: unknown_init.yaml:5 inits.sigam: no sampled parameter has this name. Did you mean sigma?
