# Is more of a tumour sensitive to treatment in arm B? The model: docs/models/generalised_stein_fojo.md
model: generalised_stein_fojo
options:
  time_unit: years

data:
  path: ../data/simulated_generalised_stein_fojo.csv   # 100 simulated patients, a row for each scan
  derive:
    time: day / 365.25              # treatment starts at time 0

structure:
  - logit(phi) ~ 1 + arm + (1 | id)

priors:
  phi.arm: normal(0, 1)             # on the logit scale

derived:
  gain_in_phi: median_phi[B] - median_phi[A]
