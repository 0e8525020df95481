model: joint_tgi_os
options: {links: [log_kg], time_unit: years}
responses:
  tumour:
    data: {path: oak_203_tumour.csv, columns: {time: year}}
  survival:
    data: {path: oak_203_survival.csv, columns: {time: os_time, event: os_event}}
structure:
  - log(ks) ~ 1 + arm + (1 | id)
  - log(kg) ~ 1 + arm + (1 | id)
  - log(rate) ~ ecog + age + race + sex
