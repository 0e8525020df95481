model: emax
data:
  path: d_sim_emax.csv
  columns: {response: response_1}
structure:
  - e0 ~ cnt_a + cnt_b + cnt_c
priors:
  ec50: normal(2000, 500, lower=0)
  emax: normal(0, 5)
  e0.*: normal(0, 5)
  sigma: half_student_t(3, 2.5)
