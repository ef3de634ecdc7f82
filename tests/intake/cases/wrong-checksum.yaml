columns: {id: integer, name: string}
broken: {null: gzip file is cut short or corrupt}
