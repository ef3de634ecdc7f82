columns: {n: integer, s: string}
rows: [[null, null], [null, null], [null, null], ["7", null], ["1", null]]
mistyped: {1: is a boolean, 2: "coerce: true", 3: not a whole number, 5: is a number}
