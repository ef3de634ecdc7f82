columns: {id: integer, name: string}
rows: [["1", Ann], ["2", Zoë], ["5", Cy]]
lines: [2, 3, 6]
broken: {4: "3 fields, not 2", 5: "1 field, not 2"}
