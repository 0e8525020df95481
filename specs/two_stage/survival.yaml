# Stage two of docs/tutorial.md: do patients whose tumours regrow faster die sooner?
model: weibull_ph
data:
  path: simulated_patients.csv
  from_fit:
    log_kg: {path: tumour.nc, value: log(kg)}
  missing: drop
structure:
  - log(rate) ~ 1 + arm + log_kg
derived:
  hazard_ratio_per_doubling: 2^rate.log_kg
