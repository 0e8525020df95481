# Does arm B prolong survival, adjusted for baseline risk? The model: docs/models/weibull_ph.md
model: weibull_ph

data:
  path: ../data/simulated_survival.csv   # 850 simulated patients; time is in years

# event is 1 for a death. For an ADaM table write {value: AVAL, censored: CNSR}.
response: {value: time, event: event}

structure:
  - log(rate) ~ 1 + arm + ecog + age + sex

# The other parameters keep their defaults, which `bayesplug check` lists.
priors:
  rate.arm: normal(0, 1)                 # the log hazard ratio

derived:
  hazard_ratio: exp(rate.arm[B])         # arm B over arm A
  hazard_ratio_per_decade: exp(10 * rate.age)
