model: weibull_ph
data:
  path: oak_203_survival.csv
  columns: {time: os_time, event: os_event}
  levels: {ecog: [0, 1]}
structure:
  - log(rate) ~ ecog + age + race + sex + log_kg_est
priors:
  shape: gamma(0.7, 1)
  exp(rate.Intercept): gamma(0.7, 1)
  rate.*: normal(0, 20)
derived:
  baseline_rate: exp(rate.Intercept)
