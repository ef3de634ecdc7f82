columns: {n: integer}
settings: {null_values: [NA]}
rows: [["1"], [null], [null]]
