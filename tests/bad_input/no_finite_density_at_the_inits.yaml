data: {path: trial.csv}
response: y
family: normal
structure:
  - sigma = age - onset
priors:
  onset: normal(30, 5)
inits:
  onset: 55

# Error: no_finite_density_at_the_inits.yaml:8 inits: at the start of chain 1, the likelihood of y is not finite in rows 3 and 6 of trial.csv (normal needs mu real, sigma positive). Change the inits, or leave them out.
