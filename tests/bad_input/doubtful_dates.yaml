data: {path: doubtful_dates.csv, derive: {y: end - start}}
response: y
family: normal

# Error: doubtful_dates.yaml:1 data.date_format: '03/04/2024' in end can be read as more than one date. Set date_format to "%d/%m/%Y" or "%m/%d/%Y".
