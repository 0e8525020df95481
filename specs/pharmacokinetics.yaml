# A one-compartment model for a single oral dose, with clearance and volume correlated over patients.
data:
  path: ../data/simulated_pharmacokinetics.csv   # 40 simulated patients; mg, hours and mg/L

response: conc
family: lognormal

structure:
  - mu = log(dose / v * ka * (exp(-ke * time) - exp(-ka * time)) / (ka - ke))
  - ke = cl / v
  - log(cl) ~ 1 + (1 |p| id)        # the shared tag p correlates these two effects
  - log(v) ~ 1 + (1 |p| id)
  - log(ka) ~ 1 + (1 | id)

# Swapping ka and ke gives the same curve with another volume. These priors say that absorption is the faster.
priors:
  cl.Intercept: normal(log(4), 1)   # L/h
  v.Intercept: normal(log(40), 0.5) # L
  ka.Intercept: normal(log(1), 0.5) # per hour
  sd(*): half_normal(0.5)
  cor(*): lkj(2)
  sigma: half_normal(0.5)

derived:
  typical_half_life: log(2) * typical(v) / typical(cl)
  half_life: log(2) / ke            # one for each patient
