columns: {id: integer, name: string}
rows: [["1", Ann], [null, Zoë]]
broken: {3: A3 has no stored result}
