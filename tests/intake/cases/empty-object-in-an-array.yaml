columns: {id: integer, name: string}
rows: [[null, null]]
absent: [id, name]
