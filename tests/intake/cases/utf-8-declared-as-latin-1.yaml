columns: {id: integer, name: string}
settings: {encoding: latin-1}
rows: [["1", Ann]]
broken: {3: is UTF-8}
