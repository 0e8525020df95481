# How much exposure gives most of the drug's effect? The model: docs/models/emax.md
model: emax
# options: {sigmoid: true} estimates a Hill coefficient, and {binary: true} models a response of 0 or 1.

data:
  path: ../data/simulated_emax.csv   # 300 simulated patients; placebo rows have exposure 0
  # The model needs exposure and response. Rename a file's columns with, say, columns: {exposure: AUC}.

# Any of e0, emax and ec50 can have covariates. ec50 is positive, so write log(ec50) ~ ...
structure:
  - e0 ~ 1 + baseline

# The other parameters keep their defaults, which `bayesplug check` lists.
priors:
  ec50: lognormal(log(2000), 1)      # in the units of exposure

derived:
  effect_at_8000: emax * 8000 / (ec50 + 8000)   # the gain over placebo at the middle dose's typical exposure
