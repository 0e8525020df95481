model: stein_fojo
options: {time_unit: years}
data:
  path: journal.pcbi.1009822.s006.xlsx
  sheet: Study4
  columns: {id: Patient_Anonmyized, arm: Study_Arm, sld: TargetLesionLongDiam_mm}
  recode:
    # The published analysis sets sizes below detection to 2 mm.
    sld: {0: 2, TOO SMALL TO MEASURE: 2, NOT EVALUABLE: null}
  derive: {time: Treatment_Day / 365.25}
  missing: drop
priors:
  tau: half_normal(3)
  sd(*): half_normal(3)
  b0.Intercept: normal(log(65), 1)
  ks.Intercept: normal(log(0.52), 0.1)
  kg.Intercept: normal(log(1.04), 1)
  ks.arm: normal(0, 1)
  kg.arm: normal(0, 1)
structure:
  - log(ks) ~ arm + (1 | id)
  - log(kg) ~ arm + (1 | id)
