data: {path: trial.csv, derive: {age_in_months: 12 * age}}
response: y
family: normal
structure:
  - mu ~ age + age_in_months

# Error: collinear_columns.yaml:5 structure[1]: the column of mu.age_in_months is collinear with mu.age, so the data can't estimate it. Leave the term out, merge levels with data.recode, or give mu.age_in_months a prior of its own.
