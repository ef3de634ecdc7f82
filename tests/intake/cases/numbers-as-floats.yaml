columns: {n: integer}
rows: [["2"], [null]]
mistyped: {2: not a whole number}
