data: {path: trial.csv}
response: y
family: normal
priors: {mu: normal(0, 1)}

# Error: prior_cut_at_its_comma.yaml:4 priors.mu: 'normal(0' was cut at its comma, as it stands inside braces or square brackets. Put it in quotes, or on a line of its own.
