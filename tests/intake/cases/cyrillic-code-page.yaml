columns: {id: integer, name: string}
rows: [["1", Ann], ["2", Èâàí]]
suspicious: {null: source.encoding}
