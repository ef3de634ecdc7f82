columns: {id: integer, name: string}
rows: [["2", Zoë]]
broken: {1: not valid JSON, 3: not a JSON object, 4: surrogate, 5: not valid JSON}
