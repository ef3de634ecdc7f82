columns: {id: integer, name: string}
rows: [["1", null]]
absent: [name]
extra: [surname, (unnamed column 1)]
