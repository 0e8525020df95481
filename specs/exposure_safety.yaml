# How does the risk of a severe adverse event rise with exposure? A logistic regression, adjusted for age.
data:
  path: ../data/simulated_exposure_safety.csv   # 400 simulated patients
  derive:
    doublings: log2(auc / 8000)     # so the intercept is the log odds at an AUC of 8,000 and the age of 60
    decades: (age - 60) / 10

response: event
family: bernoulli

structure:
  - logit(p) ~ 1 + doublings + decades

priors:
  p.Intercept: normal(-1, 1.5)
  p.*: normal(0, 1)

derived:
  odds_ratio_per_doubling: exp(p.doublings)
  risk_at_8000: logistic(p.Intercept)
  risk_at_16000: logistic(p.Intercept + p.doublings)
