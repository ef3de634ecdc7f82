columns: {n: integer}
rows: [[null], [null], [null], ["7"], ["7"], ["7"], ["1000"]]
mistyped: {2: "round: true", 3: not a number, 4: not a number}
