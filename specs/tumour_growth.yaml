# Does arm B change how fast tumours shrink (ks) or regrow (kg)? The model: docs/models/stein_fojo.md
model: stein_fojo
options:
  time_unit: years                  # lets the fit report each patient's size ratio at 12 weeks

data:
  path: ../data/simulated_tumour_growth.csv   # 200 simulated patients, a row for each scan
  # The model needs id, time and sld. Rename a file's columns with, say, columns: {id: USUBJID}.
  derive:
    time: day / 365.25              # treatment starts at time 0

# These replace the model's lines for ks and kg, which have no arm. Its line for b0 stays.
structure:
  - log(ks) ~ 1 + arm + (1 | id)
  - log(kg) ~ 1 + arm + (1 | id)

# The other parameters keep their defaults, which `bayesplug check` lists.
priors:
  ks.arm: normal(0, 1)              # on the log scale: a sevenfold difference would be a surprise
  kg.arm: normal(0, 1)

derived:
  shrinkage_ratio: exp(ks.arm[B])   # arm B over arm A
  growth_ratio: exp(kg.arm[B])
