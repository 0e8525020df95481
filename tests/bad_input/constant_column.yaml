data: {path: trial.csv, where: dose == 0}
response: y
family: normal
structure:
  - mu ~ dose

# Error: constant_column.yaml:5 structure[1]: the column of mu.dose is constant, so the data can't estimate it. Leave the term out, merge levels with data.recode, or give mu.dose a prior of its own.
