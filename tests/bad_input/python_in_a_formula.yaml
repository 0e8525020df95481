data: {path: trial.csv}
response: y
family: normal
structure:
  - mu ~ __import__('os').getcwd()

# Error: python_in_a_formula.yaml:5 structure[1]: can't read "mu ~ __import__('os').getcwd()" from '.getcwd()' on (character 22). Check the operators, and put a name that has spaces or symbols in `backticks`.
