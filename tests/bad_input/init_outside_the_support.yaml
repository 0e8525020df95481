data: {path: trial.csv}
response: y
family: normal
inits:
  sigma: -1

# Error: init_outside_the_support.yaml:5 inits.sigma: sigma must lie strictly between 0 and inf, and -1 doesn't.
