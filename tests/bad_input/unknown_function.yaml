data: {path: trial.csv}
response: y
family: normal
structure:
  - mu = sigma * sqr(age)

# Error: unknown_function.yaml:5 structure[1]: there is no function sqr. Did you mean sqrt?
