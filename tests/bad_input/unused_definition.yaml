data: {path: trial.csv}
response: y
family: normal
structure:
  - sigam = 2

# Error: unused_definition.yaml:5 structure[1]: sigam reaches neither the likelihood nor a derived quantity. Did you mean sigma?
