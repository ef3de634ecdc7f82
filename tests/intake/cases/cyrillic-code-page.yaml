columns: {id: integer, name: string}
rows: [["1", Ann]]
broken: {3: source.encoding}
