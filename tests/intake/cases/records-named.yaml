columns: {id: integer, name: string}
settings: {records: new}
rows: [["1", Ann]]
