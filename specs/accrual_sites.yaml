# When will ten sites finish enrolling, and how many will be in by the summer? The model: docs/models/accrual.md
model: accrual

data:
  path: accrual_sites.csv    # simulated: a row for each patient, with date and site

options:
  target: 300
  planned_duration: 24
  time_unit: months
  confidence: 0.1            # or, in its place, prior: accelerated or prior: hedging
  cutoff: 2024-10-31         # the log is complete to the end of this day
  sites:                     # every site, even if it has enrolled nobody or has yet to open
    S01: 2024-01-08
    S02: 2024-01-08
    S03: 2024-02-05
    S04: 2024-03-04
    S05: 2024-04-02
    S06: 2024-05-13
    S07: 2024-07-01
    S08: 2024-10-21
    S09: 2024-12-02
    S10: 2025-02-03
  count_by: [2025-06-30]
