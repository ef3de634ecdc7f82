columns: {id: integer, name: string}
broken: {2: elsewhere it is not}
suspicious: {null: source.encoding}
