data: {path: total_row.csv}
response: y
family: normal

# Error: total_row.yaml:1 data: row 4 of total_row.csv is labelled 'Total', as a total or a summary of other rows. Delete such rows, or leave them out with where. If they are observations, list the label under levels, or recode it.
