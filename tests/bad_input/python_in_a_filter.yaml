data: {path: trial.csv, where: "eval('1')"}
response: y
family: normal

# Error: python_in_a_filter.yaml:1 data.where: there is no function eval. Choose from: ...
