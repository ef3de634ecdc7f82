columns: {n: "decimal(12,2)"}
rows: [[null]]
mistyped: {2: too large}
