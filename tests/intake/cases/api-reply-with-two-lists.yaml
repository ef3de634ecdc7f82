columns: {id: integer, name: string}
broken: {null: source.records}
