model: weibull_ph
data:
  path: 41591_2018_134_MOESM3_ESM.xlsx
  sheet: OAK_Clinical_Data
  columns: {months: OS, cnsr: OS.CNSR, arm: TRT01P, age: BAGE, sex: SEX, ecog: ECOGGR}
response: {value: months / 12, censored: cnsr}
structure:
  - log(rate) ~ arm + ecog + age + sex
priors:
  shape: gamma(0.7, 1)
  exp(rate.Intercept): gamma(0.7, 1)
  rate.*: normal(0, 20)
