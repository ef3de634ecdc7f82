columns: {id: integer, name: string}
broken: {null: HTML}
