data: {path: trial.csv}
response: y
family: normal
structure:
  - mu = a + 1
  - a = 2 * b
  - b = mu / 3

# Error: cycle.yaml:5 structure[1]: definitions go round in a circle: mu -> a -> b -> mu. Give one a new name.
