columns: {id: integer, name: string}
rows: []
