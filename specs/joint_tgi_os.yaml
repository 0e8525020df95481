# Does faster regrowth mean earlier death, and what does arm B do to survival? The model: docs/models/joint_tgi_os.md
model: joint_tgi_os
options:
  time_unit: years
  links: [log_kg]                   # or any of size, slope, time_to_growth and log_ks

responses:                          # 150 simulated patients, matched by id; both tables count time from treatment
  tumour:
    data:
      path: ../data/simulated_joint_tumour.csv      # a row for each scan: id, time, sld
      derive: {time: day / 365.25}
  survival:
    data:
      path: ../data/simulated_joint_survival.csv    # a row for each patient: id, time, event
      derive: {time: day / 365.25}

structure:
  - log(kg) ~ 1 + arm + (1 | id)    # the arm acts on survival through the tumour
  - log(rate) ~ 1 + ecog            # covariates of the hazard itself

derived:
  hazard_ratio_per_doubling: 2^link_log_kg
