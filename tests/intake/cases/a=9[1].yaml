columns: {a: integer}
rows: [["1"]]
