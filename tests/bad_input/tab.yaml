data: {path: trial.csv}
response: y
family: normal
priors:
	mu: normal(0, 1)

# Error: tab.yaml:5: this line has a tab, which YAML doesn't allow here. Use spaces.
