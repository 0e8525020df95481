data: {path: absent.csv}
response: y
family: normal

# Error: absent_table.yaml:1 data.path: can't open ...absent.csv: No such file or directory. Check the path and the file.
