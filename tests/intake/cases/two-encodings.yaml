columns: {id: integer, name: string}
rows: [["1", Zoë]]
broken: {3: stops being utf-8}
