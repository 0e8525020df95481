data: {path: trial.csv, where: age > 90}
response: y
family: normal

# Error: no_rows_left.yaml:1 data.where: no row of trial.csv meets this condition. Check its values against the file's.
