data: {path: one_arm_spelt_twice.csv}
response: y
family: normal
structure:
  - mu ~ arm

# Error: one_arm_spelt_twice.yaml:1 data: arm has both 'Placebo' and 'placebo', which differ only in case, spaces or a stop. Join them with recode: {arm: {'placebo': 'Placebo'}}, or list both under levels.
