columns: {n: "decimal(12,2)"}
rows: [[null], ["1.50"]]
mistyped: {2: more than 2 decimal places}
