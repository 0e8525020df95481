data: {path: trial.csv}
response: y
family: normal
structure:
  - mu = b * log(age - 55 - b^2)
priors:
  b: normal(0, 1)

# Error: no_finite_density.yaml:4 structure: no starting point has a finite density. At the priors' medians, the likelihood of y is not finite in rows 3 and 6 of trial.csv (normal needs mu real, sigma positive). Check the data and the structure there, bound a prior, or give inits.
