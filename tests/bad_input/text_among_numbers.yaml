data: {path: text_among_numbers.csv}
response: y
family: normal

# Error: text_among_numbers.yaml:1 data: y has 'NOT EVALUABLE' in row 3 of text_among_numbers.csv. A number is needed. Replace it, or make it missing, with recode: {y: {'NOT EVALUABLE': null}}; or give the column levels.
