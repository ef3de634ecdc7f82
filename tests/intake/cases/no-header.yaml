columns: {id: integer, name: string}
broken: {null: No header was found}
