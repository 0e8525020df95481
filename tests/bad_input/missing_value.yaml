data: {path: missing_value.csv}
response: y
family: normal

# Error: missing_value.yaml:1 data: y is missing in row 3 of missing_value.csv. Fill it in, or set `missing: drop` under data to leave such rows out.
