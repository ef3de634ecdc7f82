columns: {id: integer, amount: "decimal(9,2)"}
rows: [["1", "10.50"], ["2", "20.25"], ["3", "31.00"]]
suspicious: {4: cut short}
