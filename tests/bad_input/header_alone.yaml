data: {path: header_alone.csv}
response: y
family: normal

# Error: header_alone.yaml:1 data: header_alone.csv has no rows below its header.
