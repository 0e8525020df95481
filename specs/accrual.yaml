# When will enrolment finish? The model: docs/models/accrual.md
# It needs no table. The progress below is that of the simulated log in ../data/simulated_accrual.csv.
model: accrual
options:
  target: 350                # patients
  planned_duration: 1095     # days; any unit will do if elapsed has the same
  confidence: 0.5            # the plan counts as much as half of the trial's patients
  enrolled: 39
  elapsed: 239

derived:
  months_late: (total_duration - planned_duration) / 30.44
