model: accrual
options: {target: 350, planned_duration: 1095, confidence: 0.5, enrolled: 41, elapsed: 239}
