data: {path: trial.csv, where: dose > 0}
response: y
family: normal
structure:
  - mu ~ arm

# Error: one_arm.yaml:5 structure[1]: arm is Active in every row, so it has no effect to estimate. Leave it out.
