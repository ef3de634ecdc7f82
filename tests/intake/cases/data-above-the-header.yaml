columns: {id: integer, age: integer, name: string}
rows: [["3", "4", Zoë]]
broken: {1: above the header}
