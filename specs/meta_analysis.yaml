# A random-effects meta-analysis of log hazard ratios whose standard errors are known.
data:
  path: ../data/simulated_meta_analysis.csv   # 16 simulated studies

response: log_hr
family: normal

structure:
  - mu ~ 1 + (1 | study)            # each study's true effect
  - sigma = se                      # a column, so it is not estimated

priors:
  mu.Intercept: normal(0, 1)
  sd(mu | study): half_normal(0.5)

derived:
  hazard_ratio: exp(mu.Intercept)
  hazard_ratio_in_new_study: exp(draw(normal(mu.Intercept, sd(mu | study))))
