data: {path: empty_table.csv}
response: y
family: normal

# Error: empty_table.yaml:1 data.path: empty_table.csv is empty.
