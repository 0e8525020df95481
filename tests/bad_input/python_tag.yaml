data: {path: trial.csv}
response: y
family: normal
options: !!python/object/apply:os.getcwd []

# Error: python_tag.yaml:4 options: a spec can't use the YAML tag python/object/apply:os.getcwd. Write `not x` for a negation.
