columns: {id: integer, n: number}
rows: [["1", "12.5"], ["2", "1.234"]]
broken: {null: source.decimal}
