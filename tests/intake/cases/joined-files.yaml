columns: {id: integer, name: string}
rows: [["1", Ann], ["2", Zoë]]
suspicious: {3: header is repeated}
