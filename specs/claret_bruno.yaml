# Does arm B inhibit growth more strongly? The model: docs/models/claret_bruno.md
model: claret_bruno
options:
  time_unit: years
  detection_limit: 5                # mm; a smaller size is only known to be under this

data:
  path: ../data/simulated_claret_bruno.csv   # 100 simulated patients, a row for each scan
  derive:
    time: day / 365.25              # treatment starts at time 0

structure:
  - log(p) ~ 1 + arm + (1 | id)

priors:
  p.arm: normal(0, 1)               # on the log scale

derived:
  inhibition_ratio: exp(p.arm[B])   # arm B over arm A
