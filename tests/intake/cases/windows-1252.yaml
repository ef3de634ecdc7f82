columns: {id: integer, name: string}
rows: [["1", Ann], ["2", Zoë]]
detected: {encoding: windows-1252, delimiter: ";"}
suspicious: {null: source.encoding}
