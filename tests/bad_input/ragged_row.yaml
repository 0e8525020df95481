data: {path: ragged_row.csv}
response: y
family: normal

# Error: ragged_row.yaml:1 data.path: row 3 of ragged_row.csv has 3 cells, but the header has 2: ['2', '2', '3']. Put quotes round a cell that holds the separator, and give every row all of its cells. If the table was misjudged, set separator or header_row.
