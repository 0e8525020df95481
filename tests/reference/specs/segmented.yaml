model: segmented
data:
  path: imagery_alexithymia.csv
  columns: {x: vviq, y: tas}
priors:
  k: normal(24, 10, lower=-inf, upper=inf)   # as published, without the model's bounds
  a: normal(0, 20)
  b1: normal(0, 20)
  b2: normal(0, 20)
  sigma: half_student_t(3, 13.3)
