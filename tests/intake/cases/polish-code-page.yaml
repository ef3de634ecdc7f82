columns: {id: integer, name: string}
rows: [["1", Ann], ["2", Wroc³aw]]
suspicious: {null: source.encoding}
