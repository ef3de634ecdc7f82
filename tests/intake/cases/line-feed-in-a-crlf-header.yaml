columns: {id: integer, first_name: string}
rows: [["1", Ann], ["2", Zoë]]
lines: [3, 4]
