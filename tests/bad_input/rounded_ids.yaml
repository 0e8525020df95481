data: {path: rounded_ids.csv}
response: y
family: normal
structure:
  - mu ~ 1 + (1 | id)

# Error: rounded_ids.yaml:1 data: id has '3.65702E+18', '4.12345E+18' in rows 2, 3 and 4 of rounded_ids.csv. It has been rounded, so different ids may have become one. Store the column as text, from its source.
