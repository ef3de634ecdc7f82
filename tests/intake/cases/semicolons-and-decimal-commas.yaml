columns: {id: integer, n: "decimal(9,3)"}
rows: [["1", "12.500"], ["2", "1234.500"], ["3", null], ["4", "1.250"]]
mistyped: {4: source.decimal}
