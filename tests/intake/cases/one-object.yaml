columns: {id: integer, name: string}
rows: [["1", Ann]]
extra: [tags]
