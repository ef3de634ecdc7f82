columns: {id: string, n: integer}
rows: [[null, null]]
broken: {null: none of the declared columns}
absent: [id, n]
extra: [columns, index, data]
