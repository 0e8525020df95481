data: {path: trial.csv}
response: y
family: normal
structure:
  - mu ~ arm + agee

# Error: unknown_column.yaml:5 structure[1]: agee is not a column, is not defined, and has no prior to make it a parameter. Did you mean age?
