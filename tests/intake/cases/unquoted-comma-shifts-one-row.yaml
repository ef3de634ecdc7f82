columns: {id: integer, name: string, note: string}
rows: [["1", Ann, null]]
broken: {3: "4 fields, not 3"}
