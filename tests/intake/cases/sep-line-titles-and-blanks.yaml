columns: {id: integer, name: string}
rows: [["1", Ann], ["2", Zoë]]
lines: [5, 8]
detected: {header_line: "4", blank_rows: "2"}
