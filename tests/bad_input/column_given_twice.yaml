data: {path: column_given_twice.csv}
response: y
family: normal

# Error: column_given_twice.yaml:1 data: column_given_twice.csv has more than one column called y. Give them different names.
