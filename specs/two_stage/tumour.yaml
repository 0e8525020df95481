# Stage one of docs/tutorial.md: how fast does each patient's tumour shrink (ks) and regrow (kg)?
model: stein_fojo
options: {time_unit: years}
data:
  path: simulated_scans.csv
  derive: {time: day / 365.25}
structure:
  - log(ks) ~ 1 + arm + (1 | id)
  - log(kg) ~ 1 + arm + (1 | id)
priors:
  ks.arm: normal(0, 1)
  kg.arm: normal(0, 1)
