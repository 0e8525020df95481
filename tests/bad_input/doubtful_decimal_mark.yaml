data: {path: doubtful_decimal_mark.csv}
response: y
family: normal

# Error: doubtful_decimal_mark.yaml:1 data: y has '1.200', '2.350' in rows 2 and 3 of doubtful_decimal_mark.csv. The mark may be decimal or may group thousands. Set decimal: "." or ",".
