columns: {id: integer, name: string}
rows: [["1", Ann]]
broken: {2: More follows}
