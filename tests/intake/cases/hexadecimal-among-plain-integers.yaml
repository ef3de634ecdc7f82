columns: {n: integer}
rows: [["1"], [null]]
mistyped: {3: not a number}
