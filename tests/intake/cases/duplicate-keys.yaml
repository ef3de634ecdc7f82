columns: {id: integer, name: string}
rows: [["2", Zoë]]
broken: {1: same key twice, 2: same key twice, 3: same key twice}
